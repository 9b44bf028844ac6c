"""A Griffe extension that turns the docstrings into Markdown for the API reference.

Griffe's own numpydoc parser reads prose under Returns as types, and gives parameters that share an entry the
default of the first.
"""

import re

import griffe

RULES = [
    (r"^(\w[\w ]*)\n-{3,}$", r"**\1**\n"),  # a heading
    (r"^([\w*, ]+)\n {4}(?=\S)", r"\n`\1`\n:   "),  # an entry, as a definition
    (r"^>>> .*(\n.+)*", r"```pycon\n\g<0>\n```"),  # an example
]


class Markdown(griffe.Extension):
    def on_instance(self, *, obj, **_):
        if obj.docstring:
            for pattern, replacement in RULES:
                obj.docstring.value = re.sub(pattern, replacement, obj.docstring.value, flags=re.MULTILINE)
