"""A Griffe extension that prepares the docstrings for the reference."""

import re

import griffe

EXAMPLE = re.compile(r"^>>> .*(?:\n.+)*", re.M)
RECORD_BASES = {"typing.NamedTuple", "msgspec.Struct"}


class PrepareDocstrings(griffe.Extension):
    def on_instance(self, *, obj: griffe.Object, **_: object) -> None:
        """Fence the examples, since Markdown would take `>>>` for a quotation."""
        if obj.docstring:
            obj.docstring.value = EXAMPLE.sub(r"```pycon\n\g<0>\n```", obj.docstring.value)

    def on_class_members(self, *, cls: griffe.Class, **_: object) -> None:
        """List a record's fields, since its source has no constructor that would show them."""
        if cls.docstring and RECORD_BASES & {base.canonical_path for base in cls.bases}:
            fields = [each for each in cls.attributes.values() if "property" not in each.labels]
            listed = ", ".join(f"`{field.name}: {field.annotation}`" for field in fields)
            cls.docstring.value += f"\n\nIts fields are {listed}."
