import pytest

from lrdata import InputError
from lrdata.settings import PIPELINES
from lrtrain import load_config
from lrtrain.train.config import RunConfig


def schedule(train):
    return train.batch_size, train.epochs, train.lr, train.lr_drops, train.momentum, train.weight_decay


def test_agd_holds_the_settings_of_the_thesis():
    config = load_config("agd.toml")
    assert config == RunConfig(out="runs/agd", student={"backbone": "ir_se34"})
    assert (config.teacher.backbone, config.teacher.head.kind, config.head.kind) == ("ir_se50", "softmax", "softmax")
    assert schedule(config.teacher.train) == (64, 30, 0.1, [17, 27], 0.9, 5e-4)
    assert schedule(config.train) == (32, 35, 0.1, [17, 27], 0.9, 5e-4)
    assert (config.loss.feature, config.loss.attention, config.data.hr_share) == (0.1, 0.01, 1 / 3)


@pytest.mark.parametrize(("name", "epochs", "drops"), [("cdl", 40, [20, 30]), ("cdl-large", 21, [10, 18])])
def test_cdl_holds_the_settings_of_the_thesis(name, epochs, drops):
    config = load_config(name)
    assert schedule(config.train) == schedule(config.teacher.train) == (32, epochs, 0.1, drops, 0.9, 5e-4)
    assert config.loss.weights == {"classification": 1, "feature_contrastive": 0.1, "class_contrastive": 0.01}
    assert (config.teacher.backbone, config.teacher.head.kind) == ("ir_se50", "curricularface")
    head = config.head
    assert (head.kind, head.scale, head.resolved_margin, head.sub_centers) == ("arcface", 64, 0.5, 3)
    assert (config.student.from_teacher, config.data.hr_share, str(config.out)) == (True, 0.7, f"runs/{name}")


ROWS = {
    "4.2-baseline": ("softmax", 1, "downsample", 1 / 3, ""),
    "4.2-I": ("softmax", 1, None, 1 / 3, ""),
    "4.2-II": ("softmax", 1, "downsample", 1 / 3, "feature"),
    "4.2-III": ("softmax", 1, "downsample", 1 / 3, "feature attention"),
    "4.2-proposed": ("softmax", 1, None, 1 / 3, "feature attention"),
    "6.1-baseline": ("curricularface", 1, None, 0.7, ""),
    "6.1-I": ("arcface", 3, None, 0.7, ""),
    "6.1-II": ("curricularface", 1, None, 0.7, "feature_contrastive"),
    "6.1-III": ("curricularface", 1, None, 0.7, "class_contrastive"),
    **{
        row: ("arcface", 3, None, share, "feature_contrastive class_contrastive")
        for row, share in {"6.1-proposed": 0.7, "6.2-I": 0.6, "6.2-II": 0.8, "6.2-III": 0.9, "6.2-IV": 1}.items()
    },
}


def test_each_row_of_the_ablations_is_a_config():
    assert ROWS.keys() == {path.stem for path in (PIPELINES / "tables").iterdir()}
    for row, expected in ROWS.items():
        config = load_config(f"tables/{row}")
        terms = " ".join(list(config.loss.weights)[1:])
        assert (config.head.kind, config.head.sub_centers, config.data.recipe, config.data.hr_share, terms) == expected
        assert (str(config.out), config.teacher.backbone) == (f"runs/{row}", "ir18" if row > "6" else "ir_se50")


def test_a_preset_comes_between_the_file_and_the_overrides():
    config = load_config("cdl", ["teacher.train.batch_size=128"], preset="8gpu")
    assert (config.train.batch_size, config.train.epochs, config.train.peak_lr) == (512, 40, pytest.approx(0.4))
    assert config.teacher.train.peak_lr == pytest.approx(0.2)


def test_overrides_take_their_key_s_type():
    own = ["loss.own.a.module=a:A", "loss.own.a.options.size=3", "loss.own.a.options.mode=soft"]
    config = load_config(
        "agd", ["out=007", "train.lr = 1e-2", "train.max_steps=5", "train.max_steps=none", "seed=1_000", *own]
    )
    assert (str(config.out), config.train.lr, config.train.max_steps, config.seed) == ("007", 0.01, None, 1000)
    assert config.loss.own["a"].options == {"size": 3, "mode": "soft"}


def test_a_base_is_beside_the_file_or_shipped(tmp_path):
    (tmp_path / "cdl.toml").write_text('base = "cdl.toml"\nout = "there"\ntrain.epochs = 2')
    (tmp_path / "mine.toml").write_text('base = "cdl.toml"\ntrain.lr = 0.5')
    config = load_config(tmp_path / "mine.toml")
    assert (config.train.epochs, config.train.lr, config.train.lr_drops, str(config.out)) == (
        2,
        0.5,
        [20, 30],
        "runs/mine",
    )
    for base, message in {"mine.toml": "circle", "absent.toml": "neither beside it"}.items():
        (tmp_path / "cdl.toml").write_text(f'base = "{base}"')
        with pytest.raises(InputError, match=message):
            load_config(tmp_path / "mine.toml")


def test_a_recipe_turns_online_views_on():
    assert load_config("agd", ["data.recipe=camera"]).data.views == "online"
    with pytest.raises(InputError, match="only applies with"):
        load_config("agd", ["data.recipe=camera", "data.views=stored"])


def test_a_character_that_toml_refuses_is_shown(tmp_path):
    (tmp_path / "a.toml").write_text("seed = 1\nout =\u00a0'a'\n")
    with pytest.raises(InputError, match=r"line 2.*out =\\xa0"):
        load_config(tmp_path / "a.toml")
