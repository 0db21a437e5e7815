"""Writes a packing in the form that the scorer asks for. Each candidate is sent with a copy of this file."""

from pathlib import Path


def draw(circles):
    """`circles` are (x, y, radius)."""
    shapes = "".join(f'<circle cx="{x:.12f}" cy="{y:.12f}" r="{r:.12f}"/>' for x, y, r in circles)
    return (
        '<svg xmlns="http://www.w3.org/2000/svg" width="400" height="400" viewBox="0 0 1 1" fill="steelblue">'
        f'<rect width="1" height="1" fill="gainsboro"/>{shapes}</svg>'
    )


def answer(circles):
    Path("/output/packing.svg").write_text(draw(circles))
