"""Interprets names such as `train`, `val` and `fold1`, of directories and in manifests."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Literal

from bench.data.dataset import TRAIN_ONLY_FOLD, normalise_text

SplitRole = Literal["train", "validation", "evaluation", "test", "fold"]

_PATTERN_BY_ROLE: dict[SplitRole, str] = {
    "train": "train|training|trn|development",
    "validation": "val|valid|validate|validation|dev|devel",
    "evaluation": "eval|evaluation|holdout|heldout",
    "test": "test|testing|tst",
    "fold": r"(fold|split|cv)\d+",
}
# Words that may accompany a split's name, as in `train_set` and `audio_test`.
_AFFIX_PATTERN = "(set|data|dataset|split|audio|clips|files|wavs?)?"


@lru_cache(maxsize=1024)
def get_split_role(name: str) -> SplitRole | None:
    compact_name = re.sub(r"[\W_]+", "", name.casefold())
    for role, pattern in _PATTERN_BY_ROLE.items():
        if re.fullmatch(f"{_AFFIX_PATTERN}({pattern}){_AFFIX_PATTERN}", compact_name):
            return role
    return None


def map_names_to_folds(names: Iterable[str]) -> dict[str, str]:
    """Map each of a dataset's split `names` to the `Clip.fold` of its clips.

    Validation clips are training clips, unless the only other split is the training split. An
    evaluation split is tested, unless there is also a test split. Any other name is its own fold.
    """
    role_by_name = {name: get_split_role(name) for name in names}
    roles = set(role_by_name.values())
    training_roles = {"train"}
    if roles != {"train", "validation"}:
        training_roles.add("validation")
    if "test" in roles:
        training_roles.add("evaluation")

    def get_fold(name: str) -> str:
        if role_by_name[name] in training_roles:
            return TRAIN_ONLY_FOLD
        if role_by_name[name] == "test":
            return "test"
        fold = normalise_text(name).casefold()
        number_match = re.fullmatch(r"(\d{1,18})([.,]0+)?", fold)
        return str(int(number_match[1])) if number_match else fold

    return {name: get_fold(name) for name in role_by_name}
