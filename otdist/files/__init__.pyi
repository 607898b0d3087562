from .listings import listing_once as listing_once
from .location import Location as Location
from .location import reading as reading
from .location import writing as writing
from .locking import LockCheck as LockCheck
from .locking import locked as locked
from .versions import change_check as change_check
from .versions import identity_of as identity_of
