"""A tag of the home's own on each image that it needs, so that no rebuild or `image prune` deletes one."""

import os
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property

from appliance.core.codes import ApplianceError, Refusal
from appliance.core.holds import holder
from appliance.home.layout import Home
from appliance.home.permits import open_climbs
from appliance.sandbox.backend import Backend
from appliance.trust.root import read_route, read_routes, route_files


class Holds:
    """Each method raises `Unavailable` if the engine fails."""

    def __init__(self, home: Home, backend: Backend) -> None:
        self._home, self._backend = home, backend
        self._was_spare: set[str] = set()

    @cached_property
    def _repository(self) -> str:
        return holder(self._backend.host_path(self._home.config))

    def held(self) -> set[str]:
        """The IDs of the images that have this home's tag."""
        return self._backend.held_images(self._repository)

    def hold(self) -> set[str]:
        """Hold the image of each route that can be read, if the engine has it. Returns all that is held."""
        held = self.held()
        for path in route_files(self._home):
            with suppress(Refusal):
                image = read_route(path).image
                if image not in held and self._backend.hold_image(self._repository, image):
                    held.add(image)
        return held

    def spare(self, images: set[str]) -> set[str]:
        """Those of `images` that no route or open climb names. None is spare while that cannot be told."""
        try:
            os.listdir(self._home.routes)  # A folder that is gone or shut would pass for an empty one.
            spare = images - {manifest.image for manifest in read_routes(self._home).values()}
            for receipt in open_climbs(self._home) if spare else ():
                spare -= {manifest.image for manifest in receipt.routes.values()}
        except (ApplianceError, OSError):
            return set()
        return spare

    def let_go(self, images: Iterable[str]) -> None:
        for image in images:
            self._backend.let_go_of_image(self._repository, image)

    def tend(self) -> None:
        """Hold, and let go of what was spare at the last call too: an editor may move a file for a moment."""
        spare = self.spare(self.hold())
        self.let_go(spare & self._was_spare)
        self._was_spare = spare
