"""Finding cell types that one batch spells otherwise than the rest, which leaves that batch uncorrected."""

import difflib
import re
from collections.abc import Iterator
from typing import Any

from numpy.typing import NDArray

from cobra_gpu.methods.messages import listing


def spelling_notes(labels: NDArray[Any], name: str) -> Iterator[str]:
    """Point out labels that look like another spelling of those in other batches.

    `labels` has a row of batch and cell type for each combination that occurs.
    """
    batches: dict[str, set[str]] = {}
    for batch, kind in labels[:, :2].tolist():
        batches.setdefault(kind, set()).add(batch)
    everyone = set(labels[:, 0])
    partial = [kind for kind in batches if batches[kind] != everyone]
    isolated = everyone - {batch for found in batches.values() if len(found) > 1 for batch in found}
    plain = {kind: re.sub(r"[\s_.]|-(?=\w)|cells?\b|s\b", "", kind.casefold()) for kind in partial}
    pairs: dict[str, str] = {}
    for kind in sorted(partial, key=lambda kind: len(batches[kind])):
        others = {plain[each]: each for each in partial if not batches[each] & batches[kind]}
        if plain[kind] in others:
            close = [plain[kind]]
        else:  # a looser match, for a batch that shares no label at all
            alike = [each for each in others if re.findall(r"\d+", each) == re.findall(r"\d+", plain[kind])]
            close = difflib.get_close_matches(plain[kind], alike, 1) if batches[kind] <= isolated else []
        if close and pairs.get(others[close[0]]) != kind:
            pairs[kind] = others[close[0]]
    if pairs:
        odd = sorted({batch for kind in pairs for batch in batches[kind]})
        yield (
            f"The labels of {listing(map(repr, odd))} in {name!r} look like other spellings of those elsewhere: "
            f"{listing(f'{kind!r} for {other!r}' for kind, other in pairs.items())}. They count as different cell "
            "types, so those cells were not aligned with the others. Make the spellings agree."
        )
    elif isolated and isolated != everyone:
        yield (
            f"No cell type of {listing(map(repr, sorted(isolated)))} in {name!r} is found in another batch, so "
            "those cells were not corrected. If the same types have other names there, make the labels agree."
        )
