"""Tiny images from scratch, made of a few of this machine's programs and the libraries that they load."""

import io
import re
import subprocess
import tarfile
from pathlib import Path

from tests.support.home import engine, eventually


def program(path):
    """The files that `path` needs in order to run, itself included."""
    libraries = re.findall(r"/\S+", subprocess.check_output(["ldd", path], text=True))
    return {name: Path(name).read_bytes() for name in (path, *libraries)}


class Images:
    """Removes what it made."""

    def __init__(self):
        self._made = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for image in self._made:
            self.remove(image)

    def make(self, files, *instructions, unreadable=None):
        """`files` maps a path to its bytes, to a link's target as a Path, or to a folder's mode."""
        packed = io.BytesIO()
        with tarfile.open(fileobj=packed, mode="w") as archive:
            for name, content in files.items():
                member = tarfile.TarInfo(name.lstrip("/"))
                if isinstance(content, Path):
                    member.type, member.linkname = tarfile.SYMTYPE, str(content)
                elif isinstance(content, int):
                    member.type, member.mode = tarfile.DIRTYPE, content
                else:
                    member.mode, member.size = 0o711 if name == unreadable else 0o755, len(content)
                archive.addfile(member, io.BytesIO(content) if member.isfile() else None)
        reply = engine().api.import_image_from_data(packed.getvalue(), changes=list(instructions))
        self._made.append(image := re.search(r"sha256:[0-9a-f]{64}", reply)[0])
        return image

    def remove(self, image):
        api = engine().api
        eventually(lambda: not api.containers(all=True, filters={"ancestor": image}), "its containers to go")
        if image in api.images(quiet=True):
            api.remove_image(image, force=True)
