"""What the demo holds for its studies."""

from collections.abc import Mapping, Sequence

from farm.drugs.models import Drug
from farm.sites.models import Role, Site, User


def plant(people: Mapping[Role, User], sites: Sequence[Site], drugs: Mapping[str, Drug]) -> None:
    pass
