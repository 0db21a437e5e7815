"""Step 7: a route as it would run now, measured against the manifest that was signed."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from threading import Lock

from appliance.core.codes import Code, Refusal
from appliance.core.route import Manifest, Pin
from appliance.home.datasets import Datasets, stored_datasets
from appliance.home.layout import Home
from appliance.sandbox.engine import Engine
from appliance.sandbox.image import Image, find_pins, inspect_image
from appliance.sandbox.policy import POLICY_VERSIONS
from appliance.sandbox.runner import Spec

Labels = Callable[[], AbstractContextManager[Mapping[str, str]]]


class Routes:
    def __init__(self, home: Home, engine: Engine, labels: Labels = lambda: nullcontext({})) -> None:
        self.datasets = Datasets(home)
        self._home, self._engine, self._labels = home, engine, labels
        # An image ID names its content, so what was measured in it once stays true.
        self._images: dict[str, Image] = {}
        self._pins: dict[tuple[str, ...], tuple[Pin | None, Pin | None]] = {}
        self._measuring = Lock()

    def require_image(self, signed: Manifest) -> Image:
        """Refuse unless the engine holds the image now."""
        image = self._images[signed.image] = inspect_image(self._engine, signed.image)
        return image

    def check(self, signed: Manifest) -> None:
        """Refuse unless its image, this version's policies and the stored data set fit it."""
        self._check_image(signed)
        if signed.dataset:
            self.datasets.check(signed.dataset, sealed=False)
            self.datasets.check_privacy(signed.dataset)

    def can_be_parked(self, manifest: Manifest) -> bool:
        """For what nobody has signed: `check`, but it goes through none of the data set's files."""
        pin = manifest.dataset
        try:
            self._check_image(manifest)
            stored = stored_datasets(self._home).get(pin.name) if pin else None
        except (Refusal, ValueError, FileNotFoundError):
            return False  # A receipt for the route would be told why.
        return not pin or (stored is not None and not stored.sealed and stored.pin(pin.name) == pin)

    def _check_image(self, signed: Manifest) -> None:
        image = self._images.get(signed.image) or self.require_image(signed)
        interpreter, script = self._measure(signed)
        actual = {
            "image": image.id,
            "platform": image.platform,
            "interpreter": interpreter,
            "script": script,
            "policy_version": signed.policy_version if signed.policy_version in POLICY_VERSIONS else None,
        }
        if stale := [name for name, value in actual.items() if getattr(signed, name) != value]:
            raise Refusal(
                Code.ROUTE_MANIFEST_MISMATCH,
                f"the route {signed.name} would not run as its file says, in: {', '.join(stale)}",
                f"the admin pins it again with `appliance route update {signed.name}`",
            )

    def watch_engine(self) -> Callable[[], bool]:
        """Returns a test of whether the engine has stopped or restarted since now."""
        return partial(self._engine.has_left, self._engine.lifeline())

    def spec(self, manifest: Manifest) -> Spec:
        return Spec(manifest, self.datasets.folder(manifest.dataset.name) if manifest.dataset else None)

    def _measure(self, manifest: Manifest) -> tuple[Pin | None, Pin | None]:
        search = manifest.env.get("PATH", "")
        key = (manifest.image, manifest.workdir, search, *manifest.argv)
        if key not in self._pins:
            with self._measuring, self._labels() as labels:
                if key not in self._pins:
                    self.require_image(manifest)
                    found = find_pins(
                        self._engine, manifest.image, manifest.argv, manifest.workdir, search, labels
                    )
                    self._pins[key] = found
        return self._pins[key]
