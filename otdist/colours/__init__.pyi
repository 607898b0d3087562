from .pixels import srgb_pixels as srgb_pixels
from .transfer import MAX_PIXELS as MAX_PIXELS
from .transfer import check_pixels as check_pixels
from .transfer import recolour as recolour
