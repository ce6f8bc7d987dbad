from . import metrics as metrics
from .api import fit as fit
from .api import segment as segment
from .api.model import Model as Model
from .api.segmentation import Segmentation as Segmentation
from .engine.method import Method as Method
from .engine.method import Parameter as Parameter
from .errors import DeviceError as DeviceError
from .errors import FuzzysegError as FuzzysegError
from .errors import InputError as InputError
from .errors import UsageError as UsageError
from .measuring import Objects as Objects
from .measuring import measure as measure
from .methods.numpy_fcm import NumpyFcm as NumpyFcm
from .noise import add_noise as add_noise

__version__: str
