from .matched import verdict as verdict
from .movement import Movement as Movement
from .plan_rows import group_names as group_names
