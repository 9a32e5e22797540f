"""Small copies of the benchmarks in their real layouts, and a model simple enough to work out by hand."""

import pickle
import shutil
import zlib

import cv2
import numpy as np
import onnx
import torch
from onnx import helper
from scipy.io import loadmat, savemat

from lrdata.align.template import TEMPLATE
from lrtrain.models.recogniser import Recogniser

FOUR_POINTS = np.vstack([TEMPLATE[:3], [56.1396, 92.2848]])


class Thumbnail(Recogniser):
    """The embedding is the image at 4x4."""

    name, embedding_size, seen = "thumbnail", 48, 0

    def __init__(self, gain=1.0, offset=0.0):
        super().__init__()
        self.register_buffer("line", torch.tensor([gain, offset]))

    def structure(self):
        return {}

    def forward(self, images):
        self.seen += len(images)
        return torch.nn.functional.avg_pool2d(images, 28).flatten(1) * self.line[0] + self.line[1]


def raw_embedding(crop):
    small = crop.reshape(4, 28, -1).sum(axis=1, dtype=np.int32).reshape(4, 4, 28, 3).sum(axis=2) / 28**2 / 127.5 - 1
    return (small + small[:, ::-1]).ravel()


def embeddings(paths, crop=lambda image, path: cv2.resize(image, (112, 112), interpolation=cv2.INTER_CUBIC)):
    raw = np.array([raw_embedding(crop(cv2.imread(str(path)), path)) for path in paths])
    return raw / np.linalg.norm(raw, axis=1, keepdims=True)


def warped(image, points, target=TEMPLATE):
    """By a real-valued least-squares fit, as a check on the product's complex one."""
    rows = [row for x, y in points for row in ([x, -y, 1, 0], [y, x, 0, 1])]
    a, b, right, down = np.linalg.lstsq(np.array(rows, float), np.ravel(target))[0]
    return cv2.warpAffine(image, np.array([[a, -b, right], [b, a, down]]), (112, 112))


def picture(person, shot, size=(14, 16), noise=40):
    """A person's own pattern, and noise enough that some probes fail."""
    own, random = (np.random.default_rng(zlib.crc32(str(seed).encode())) for seed in (person, (person, shot)))
    pattern = own.uniform(48, 208, (4, 4, 3)) + random.normal(0, noise, (4, 4, 3))
    return cv2.resize(pattern.clip(0, 255).astype(np.uint8), size, interpolation=cv2.INTER_NEAREST)


def write(path, image):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(cv2.imencode(path.suffix.lower(), image)[1].tobytes())
    return path


def put(path, person, size=(14, 16)):
    return write(path, picture(person, "/".join(path.parts[-3:]), size))


def photo(path, person, points, target):
    """The person's picture, placed so that the crop's `target` falls on `points`."""
    to_photo = cv2.estimateAffinePartial2D(np.float32(target), np.float32(points), method=cv2.LMEDS)[0]
    size = tuple(int(side) + 30 for side in np.max(points, axis=0))
    return write(path, cv2.warpAffine(picture(person, path.name, (112, 112)), to_photo, size))


def cells(names):
    return np.array(names, object).reshape(len(names), -1)


def save_people(path, part, names, ids):
    savemat(path, {f"{part}_set": cells(names), f"{part}_ids": np.array(ids, np.uint16)[:, None]}, do_compression=True)


def mat_names(path, part):
    return [str(cell[0]) for cell in loadmat(path)[f"{part}_set"].ravel()]


def scface(root, subjects=(1, 2, 50, 51, 52, 53, 130), annotations=None):
    """Gives each image's landmarks, by its stem."""
    if annotations:
        rows = [line.split() for line in annotations.read_text().splitlines() if line[:1].isdigit()]
        points = {row[0]: np.array(row[1:], int).reshape(4, 2) for row in rows if int(row[0][:3]) in subjects}
    else:
        scales = {"frontal": 1.2, "cam8": 1, **{f"cam{c}_{d}": d / 3 for c in range(1, 8) for d in (1, 2, 3)}}
        points = {
            f"{subject:03}_{shot}": np.rint(FOUR_POINTS * scale + subject % 7 + 9).astype(int)
            for subject in subjects
            for shot, scale in scales.items()
        }
    for stem, four in points.items():
        if stem.endswith("frontal"):
            path = root / "mugshot_frontal_cropped_all" / f"{stem}.JPG"
            put(root / "mugshot_frontal_original_all" / f"{stem}.jpg", "nobody")
        else:
            path = root / ("surveillance_cameras_IR_cam8" if "cam8" in stem else "surveillance_cameras_all")
            path /= f"{stem}.jpg"
        photo(path, stem[:3], four, FOUR_POINTS)
        if path.parent.name == "surveillance_cameras_all":
            twin = root / f"surveillance_cameras_distance_{stem[-1]}/cam_{stem[-3]}"
            twin.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, twin)
    text = "".join("\t".join([stem, *map(str, four.ravel())]) + "\r\n" for stem, four in points.items()) + "\r\n"
    (root / "all.txt").write_bytes(annotations.read_bytes() if annotations else text.encode())
    return points


def cox(root, annotations=None, frames=2, version="data1/face_48_60", size=(12, 15)):
    """Gives each partition's training and test subjects."""
    lists = root / "test_file/V2S_partitions"
    lists.mkdir(parents=True)
    if annotations:
        for file in annotations.iterdir():
            shutil.copyfile(file, lists / file.name)
    else:
        orders = [np.random.default_rng(seed).permutation(20) + 1 for seed in range(10)]
        (lists / "sub_id_list.csv").write_text("".join(f"{n + 1}, {201103180001 + 3 * n}\n" for n in range(20)))
        np.savetxt(lists / "train_sub_list.csv", [order[:6] for order in orders], "%d", ",")
        np.savetxt(lists / "test_sub_list.csv", [order[6:] for order in orders], "%d", ",")
    ids = np.array((lists / "sub_id_list.csv").read_text().split()[1::2])
    for subject in ids:
        put(root / version / f"still/{subject}_frontal.bmp", subject, size)
        for camera in (1, 2, 3):
            for frame in range(frames):
                put(root / version / f"video/cam{camera}/{subject}/{subject}_{frame}.bmp", subject, size)
    train, test = (
        ids[np.loadtxt(lists / f"{part}_sub_list.csv", int, delimiter=",") - 1] for part in ("train", "test")
    )
    return train, test


def tinyface(root, annotations=None, aligned=False):
    tests = root / "tinyface/Testing_Set"
    tests.mkdir(parents=True)
    for part, file, folder, shots in (("probe", "probe", "Probe", 2), ("gallery", "gallery_match", "Gallery_Match", 3)):
        path = tests / f"{file}_img_ID_pairs.mat"
        if annotations:
            shutil.copyfile(annotations / path.name, path)
        else:
            listed = [(person, shot) for person in range(30, 0, -1) for shot in range(1 + person % shots)]
            names = [f"{2 * person}_{shots}{shot}.jpg" for person, shot in listed]
            save_people(path, part, names, [person for person, _ in listed])
        for name in mat_names(path, part):
            put(tests / folder / name, name.split("_")[0], (14, 16) if name[0] in "12" else (28, 30))
    for number in range(60):
        put(tests / f"Gallery_Distractor/{number}.jpg", f"distractor {number}")
    for person in (7001, 7003):
        for shot in range(3):
            put(root / f"tinyface/Training_Set/{person}/{person}_{shot}.jpg", person)
    for path in tests.glob("*/*.jpg") if aligned else ():
        copy = root / "aligned_pad_0.1_pad_high" / path.parent.name / f"{path.stem}.png"
        put(copy, path.stem.split("_")[0] if "_" in path.stem else path.name, (112, 112))
    return tests


def survface(root):
    """Gives the positive and the negative pairs."""
    folder = root / "Face_Identification_Test_Set"
    for part, shots in (("gallery", (1, 2, 3)), ("mated_probe", (4, 5))):
        listed = [(person, shot) for person in range(40) for shot in shots[: 1 + person % 3]]
        names = [put(folder / part / f"{100 + p}_cam{shot}_1.jpg", p).name for p, shot in listed]
        save_people(folder / f"{part}_img_ID_pairs.mat", part, names, [person + 1 for person, _ in listed])
    for number in range(50):
        put(folder / f"unmated_probe/distractors_{number}.jpg", f"stranger {number}")
    folder = root / "Face_Verification_Test_Set"
    names = [[put(folder / f"verification_images/{p}_cam{c}_1.jpg", p).name for c in (1, 2)] for p in range(200, 260)]
    (folder / "verification_images/.DS_Store").write_bytes(b"\0")
    pairs = {"positive": names, "negative": [[names[n][0], names[n - 1][1]] for n in range(len(names))]}
    for kind, rows in pairs.items():
        savemat(folder / f"{kind}_pairs_names.mat", {f"{kind}_pairs_names": cells(rows)})
    for person in (1, 2, 100):  # The last is also tested.
        put(root / f"training_set/{person}/{person}_cam1_1.jpg", person)
    return pairs.values()


def ijb(root, name):
    """Gives each image's (template, medium, landmarks, detector score), and the pairs."""
    random, rows = np.random.default_rng(0), []
    people = {template: template % 12 for template in [*range(1, 13), *range(187_931, 187_955)]}
    for template in people:
        for medium in (69_544, 69_544, 69_544, template)[-1 - template % 4 :]:
            points = (TEMPLATE * random.uniform(0.4, 0.8) + random.uniform(5, 20, 2)).round(3)
            rows.append((template, medium, points, round(random.uniform(0.1, 1), 3)))
    rows = [rows[row] for row in random.permutation(len(rows))]
    pairs = [(a, b, int(people[a] == people[b])) for a in people for b in people if a < 13 < b]
    (root / "meta").mkdir(parents=True)
    tables = {"template_pair_label": pairs, "face_tid_mid": [], "name_5pts_score": []}
    for number, (template, medium, points, score) in enumerate(rows, 1):
        photo(root / f"loose_crop/{number}.jpg", people[template], points, TEMPLATE)
        tables["face_tid_mid"].append((f"{number}.jpg", template, medium))
        tables["name_5pts_score"].append((f"{number}.jpg", *points.ravel(), score))
    for part, table in tables.items():
        (root / f"meta/{name}_{part}.txt").write_text("".join(" ".join(map(str, row)) + "\n" for row in table))
    return rows, pairs


def verification_bin(path):
    sides = [side for n in range(20) for side in ((n, 0), (n + n % 2, path.name))]
    images = [cv2.imencode(".jpg", picture(*side, (112, 112), 70))[1].tobytes() for side in sides]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(pickle.dumps((images, [n % 2 == 0 for n in range(20)])))


def own_folders(root):
    for person in range(12):
        for shot in range(1 + person % 2):
            put(root / f"gallery/person {person}/{shot}.png", person, (112, 112))
    for person in range(2, 18):
        for shot in range(3):
            put(root / f"probes/person {person}/{shot}.png", person, (112, 112))
    return root


def everything(root):
    scface(root / "SCface_database")
    cox(root / "COX")
    tinyface(root / "downloads", aligned=True)
    survface(root / "QMUL-SurvFace")
    ijb(root / "ijb/IJBB", "ijbb")
    ijb(root / "ijb/IJBC", "ijbc")
    for name in ("lfw", "cfp_fp", "agedb_30", "calfw", "cplfw"):
        verification_bin(root / f"faces_emore/{name}.bin")
    return root


def restorer(path, side, *last):
    """It doubles the size, and then does `last`."""
    constants = [
        onnx.numpy_helper.from_array(np.array(value, np.float32), name)
        for name, value in (("scales", [1, 1, 2, 2]), ("zero", 0), ("one", 1))
    ]
    nodes = [helper.make_node("Resize", ["x", "", "scales"], ["big"], mode="linear")]
    nodes.append(helper.make_node(last[0] if last else "Identity", ["big", *last[1:]], ["y"]))
    ends = [[helper.make_tensor_value_info(name, 1, shape)] for name, shape in (("x", [1, 3, side, side]), ("y", None))]
    graph = helper.make_graph(nodes, "restorer", *ends, constants)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9), path)
    return path
