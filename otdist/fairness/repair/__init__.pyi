from .result import headline as headline
from .writing import NOTICE as NOTICE
