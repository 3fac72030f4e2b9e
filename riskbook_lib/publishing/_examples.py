"""Examples and labels that several chapters must agree on."""

import zlib
from typing import TYPE_CHECKING

from riskbook_lib.publishing._results import stored_result

if TYPE_CHECKING:
    from torch import Tensor


def training_set(m: int, n: int, seed: int) -> "Tensor":
    """The positions of `m` examples, drawn with replacement from `n`.

    Chapters that ask for the same set can compare their learners in pairs.
    """
    import torch

    generator = torch.Generator().manual_seed(1000 * m + seed)
    return torch.randint(n, (m,), generator=generator)


def teacher_labels() -> "Tensor":
    """CIFAR-10*: a stored teacher's labels for CIFAR-10's test images, in order.

    The teacher is the network that the chapter `stability` fits to random labels.
    """
    import torch

    return torch.as_tensor(stored_result("stability", "adam")["test_answers"][1]).long()


def teacher_data() -> str:
    """The `data` of a long run on CIFAR-10*, with a checksum of the labels.

    Remaking the teacher changes them, and a run on the old ones must not be reused.
    """
    return f"CIFAR-10* (labels {zlib.crc32(bytes(teacher_labels().tolist())):08x})"
