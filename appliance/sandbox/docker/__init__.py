"""The back end for a Docker engine. Nothing outside this folder knows Docker."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from functools import partial
from pathlib import Path

import docker.errors

from appliance.core.holds import tag_in
from appliance.sandbox.backend import SANDBOX_LABEL, Backend, Finding, Image, Part
from appliance.sandbox.docker import image as images
from appliance.sandbox.docker.container import ENDED_PREFIX, DockerContainer
from appliance.sandbox.docker.engine import Engine
from appliance.sandbox.docker.policy import DEVICE_LABEL


class Docker(Engine, Backend):
    def watch(self) -> Callable[[], bool]:
        return partial(self.has_left, self.lifeline())

    def memory_bytes(self) -> int:
        with self.calling() as api:
            return int(api.info()["MemTotal"])

    def examine(self) -> Iterator[Finding]:
        from appliance.sandbox.docker.doctor import examine

        return examine(self)

    def container(self, folder: Path, labels: Mapping[str, str]) -> DockerContainer:
        return DockerContainer(self, folder, labels)

    def parts(self, labels: Mapping[str, str]) -> list[Part]:
        containers, volumes = self.labelled(labels)
        return [
            *(Part(found, partial(self.remove_container, name)) for name, found in containers.items()),
            *(Part(found, partial(self.remove_volume, name)) for name, found in volumes.items()),
        ]

    def devices_in_use(self) -> dict[str, str]:
        wanted = {"label": DEVICE_LABEL, "status": ["created", "running", "paused"]}
        with self.calling() as api:
            found = api.containers(all=True, filters=wanted)
        using = (each["Labels"] for each in found if not each["Names"][0].startswith(f"/{ENDED_PREFIX}"))
        return {labels.get(SANDBOX_LABEL, ""): labels[DEVICE_LABEL] for labels in using}

    def image(self, reference: str) -> Image:
        return images.inspect_image(self, reference)

    def image_ids(self) -> set[str]:
        with self.calling() as api:
            return set(api.images(quiet=True, all=True))

    def image_files(self, image: str, labels: Mapping[str, str]) -> AbstractContextManager[images.ImageFiles]:
        return images.files_of(self, image, labels)

    def held_images(self, holder: str) -> set[str]:
        with self.calling() as api:
            found = api.images(name=holder)
        return {each["Id"] for each in found if tag_in(holder, each["Id"]) in (each["RepoTags"] or ())}

    def hold_image(self, holder: str, image: str) -> bool:
        with self.calling() as api, suppress(docker.errors.NotFound):
            api.tag(image, *tag_in(holder, image).split(":"))
            return True
        return False

    def let_go_of_image(self, holder: str, image: str) -> None:
        images.untag(self, tag_in(holder, image))

    def build_image(
        self, tag: str, base: str, pip: Sequence[str], apt: Sequence[str], on_line: Callable[[str], object]
    ) -> None:
        from appliance.sandbox.docker.build import build_image

        build_image(self, tag, base, pip, apt, on_line)
