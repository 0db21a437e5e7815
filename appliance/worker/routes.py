"""Step 7: a route as it would run now, measured against the manifest that was signed."""

from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from threading import Lock

from appliance.core import checks
from appliance.core.codes import Code, Refusal
from appliance.core.route import POLICY_VERSION, Manifest, Pin
from appliance.home.datasets import Datasets, stored_datasets
from appliance.home.layout import Home
from appliance.home.tree import survey
from appliance.sandbox.backend import Backend, Image
from appliance.sandbox.disk import require_free_room
from appliance.sandbox.pinning import find_pins
from appliance.sandbox.policy import data_places
from appliance.sandbox.runner import require_free_device
from appliance.sandbox.work import Spec

Labels = Callable[[], AbstractContextManager[Mapping[str, str]]]


def check_inputs_fit(manifest: Manifest, folder: Path) -> None:
    found = survey(folder)
    checks.check_inputs_fit(manifest, (file.size for file in found.files), found.entries)


class Routes:
    def __init__(self, home: Home, backend: Backend, labels: Labels = lambda: nullcontext({})) -> None:
        self.datasets, self.backend = Datasets(home), backend
        self._home, self._labels = home, labels
        # An image ID names its content, so what was measured in it once stays true.
        self._images: dict[str, Image] = {}
        self._pins: dict[tuple[str, ...], tuple[Pin | None, Pin | None]] = {}
        self._measuring = Lock()

    def require_image(self, signed: Manifest) -> Image:
        """Refuse unless the engine holds the image now."""
        image = self._images[signed.image] = self.backend.image(signed.image)
        return image

    def check(self, signed: Manifest) -> None:
        """Refuse unless its image, this version's policy and the stored data sets fit it."""
        self._check_image(signed)
        for pin in signed.data_sets:
            self.datasets.check(pin, sealed=False)
            self.datasets.check_privacy(pin)

    def check_free(self, manifests: Collection[Manifest]) -> None:
        """Raise `Unavailable` while a device or the room for their disks cannot be had. It takes neither."""
        for manifest in manifests:
            require_free_device(self.backend, manifest)
        require_free_room(self._home.work, manifests)

    def can_be_parked(self, manifest: Manifest) -> bool:
        """For what nobody has signed: `check`, but it goes through none of the data sets' files."""
        try:
            self._check_image(manifest)
            stored = stored_datasets(self._home) if manifest.data_sets else {}
        except (Refusal, ValueError, FileNotFoundError):
            return False  # A receipt for the route would be told why.
        return {each.pin(name) for name, each in stored.items() if not each.sealed} >= {*manifest.data_sets}

    def _check_image(self, signed: Manifest) -> None:
        stale = ["policy_version"]
        if signed.policy_version == POLICY_VERSION:
            image = self._images.get(signed.image) or self.require_image(signed)
            interpreter, script = self._measure(signed)
            actual = {
                "image": image.id,
                "platform": image.platform,
                "interpreter": interpreter,
                "script": script,
            }
            stale = [name for name, value in actual.items() if getattr(signed, name) != value]
        if stale:
            raise Refusal(
                Code.ROUTE_MANIFEST_MISMATCH,
                f"the route {signed.name} would not run as its file says, in: {', '.join(stale)}",
                f"the admin pins it again with `appliance route update {signed.name}`",
            )

    def spec(self, manifest: Manifest) -> Spec:
        """For a plain job."""
        return Spec(manifest, self.data_folders(manifest, in_climb=False))

    def data_folders(self, manifest: Manifest, *, in_climb: bool) -> dict[str, Path]:
        places = data_places(manifest, in_climb=in_climb)
        return {place: self.datasets.folder(pin.name) for place, pin in places.items()}

    def _measure(self, manifest: Manifest) -> tuple[Pin | None, Pin | None]:
        search = manifest.env.get("PATH", "")
        key = (manifest.image, manifest.workdir, search, *manifest.argv)
        if key not in self._pins:
            with self._measuring, self._labels() as labels:
                if key not in self._pins:
                    self.require_image(manifest)
                    found = find_pins(
                        self.backend, manifest.image, manifest.argv, manifest.workdir, search, labels
                    )
                    self._pins[key] = found
        return self._pins[key]
