"""Coverage-guided fuzzing of the parsers that meet hostile bytes.

Each target is a module with `seeds()`, and `check(data)`, which raises if the product is at fault.
Only `__main__` needs atheris, so the tests can replay the seeds.
"""

TARGETS = ("receipt", "signature", "bundle")
