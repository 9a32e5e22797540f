from . import errors as errors
from . import terminal as terminal
from .align.annotate import find_landmarks as find_landmarks
from .align.transform import Align as Align
from .calibrate.fit import fit_recipe as fit_recipe
from .degrade.host import register_stage as register_stage
from .degrade.recipe import load_recipe as load_recipe
from .degrade.transform import Degrade as Degrade
from .errors import InputError as InputError
from .errors import RunError as RunError
from .preview import draw_preview as draw_preview
from .probes.build import make_probes as make_probes
from .probes.landmark_error import measure_landmark_error as measure_landmark_error
from .shards.build import make_shards as make_shards
from .shards.pipeline import as_webdataset as as_webdataset
from .shards.reader import ShardReader as ShardReader
from .shards.summary import inspect as inspect
from .shards.verify import verify as verify
from .sources.find import open_source as open_source

__version__: str
