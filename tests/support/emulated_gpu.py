"""A GPU emulated on the CPU, which finds device faults and counts kernel launches.

    with EmulatedGPU("cuda") as gpu:
        rb.risk_entropy(rb.Landscape(risk, 3, device="cuda"), 10)
    gpu.launches.total(), gpu.syncs.total()

Tensors stay in host memory, but a mark on their storage makes them report a GPU, and
PyTorch's rules for a real one are enforced. Arithmetic and random numbers are the
CPU's, but for TF32's rounding. It relies on private parts of PyTorch.

Threads that start inside the block see the GPU. For worker processes, give the pool
`initializer=gpu.start`; each worker then has a GPU, and counts, of its own.
"""

import sys
import threading
import warnings
from collections import Counter
from contextlib import ExitStack, nullcontext
from functools import cache, partial
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import torch
from emulated_graph import Graph, capturing
from torch import Tensor
from torch._C import _functorch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

# Compute capabilities. The T4 lacks bfloat16 and TF32; the V100 is too old for _BUILDS.
CARDS = {"H100": (9, 0), "RTX 4090": (8, 9), "T4": (7, 5), "V100": (7, 0)}
_BUILDS = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120"]

_HOST = torch.device("cpu")
_HostGenerator = torch.Generator
_TORCH = str(Path(torch.__file__).parent)

# PyTorch's Python functions, by name
_PLACE_PROPERTIES = {"device", "is_cpu", "is_cuda", "is_mps"}
_MOVES = {"to", "cpu", "cuda", "type_as"}
_CONVERSIONS = {"tensor", "as_tensor", "asarray", "new_tensor"}
_RECURRENT = {"lstm", "gru", "rnn_tanh", "rnn_relu"}
_WATCHED = {"numpy", "__array__", "tolist", "__deepcopy__"}
_WATCHED |= _MOVES | _CONVERSIONS | _RECURRENT

# The dispatcher's operators, by name
_NO_KERNEL = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"}
_NO_KERNEL |= {"_unsafe_view", "_local_scalar_dense", "set_", "resize_"}
_WAIT = {"_local_scalar_dense", "equal", "allclose", "nonzero", "masked_select"}
_WAIT |= {"bincount", "_unique2", "_linalg_eigh", "_linalg_svd", "_linalg_check_errors"}
_INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}
# Which arguments are multiplied
_PRODUCTS = dict.fromkeys(["mm", "bmm", "convolution"], (0, 1))
_PRODUCTS |= dict.fromkeys(["addmm", "addmm_", "baddbmm", "baddbmm_"], (1, 2))
_PRODUCTS["convolution_backward"] = (0, 1, 2)


class EmulatedGPU:
    """While entered, PyTorch finds these GPUs and no others.

    Args:
        kind: "cuda" or "mps".
        cards: for CUDA, a name from CARDS for each GPU.
        memory: the bytes of each. To allocate more raises torch.OutOfMemoryError.
        old_driver: the cards are there, but CUDA cannot start.

    Attributes:
        launches: a Counter of kernels, by operator. A CUDA graph counts as one.
        products: a Counter of matrix products and convolutions, by dtype.
        syncs: a Counter of the host's waits for the GPU, by ("file:line", cause).
        allocated, peak: bytes now, and at most, by the GPU's index.
    """

    def __init__(self, kind="cuda", cards=("H100",), memory=2**33, old_driver=False):
        if kind not in ("cuda", "mps") or not set(cards) <= set(CARDS):
            raise ValueError(f"Give 'cuda' or 'mps', and cards from {list(CARDS)}.")
        self.kind, self.cards, self.memory = kind, cards, memory
        self.old_driver = old_driver
        self.device = torch.device(kind, 0)
        self.launches, self.products, self.syncs = Counter(), Counter(), Counter()
        self.allocated, self.peak = Counter(), Counter()
        self._thread = _ThreadState()
        self._undo = ExitStack()
        self._has_complained, self._sync_debug_mode = False, 0

    def __reduce__(self):
        return EmulatedGPU, (self.kind, self.cards, self.memory, self.old_driver)

    def __enter__(self):
        for target, value in self._replacements().items():
            self._undo.enter_context(mock.patch(target, value))
        self._undo.enter_context(_Calls(self))
        self._undo.enter_context(_Kernels(self))
        return self

    def __exit__(self, *error):
        self._undo.close()

    def start(self):
        """Emulate for the rest of this process's life."""
        self.__enter__()

    def _locate(self, device=None):
        """The host, or the GPU with its index, that `device` names."""
        if device is None or isinstance(device, int):
            device = torch.device(self.kind, device)
        device = torch.device(device)
        if device.type == "cpu":
            return _HOST
        if device.type == "meta":
            return device
        if self.old_driver:
            raise RuntimeError("The NVIDIA driver on your system is too old")
        index = self._thread.current if device.index is None else device.index
        if device.type != self.kind or index >= len(self.cards):
            raise RuntimeError(f"invalid device ordinal: there is no {device}")
        return torch.device(self.kind, index)

    def _capability(self, device=None):
        return CARDS[self.cards[self._locate(device).index]]

    def _put(self, tensor, place):
        if self.kind == "mps" and tensor.dtype is torch.float64:
            raise TypeError("Cannot convert a MPS Tensor to float64 dtype")
        storage = _storage(tensor)
        if not hasattr(storage, "block"):
            storage.block = _Block(self, place, storage.nbytes())
            if self.allocated[place.index] > self.memory:
                del storage.block
                raise torch.OutOfMemoryError(f"{place} is out of memory")

    def _wait(self, cause):
        if self._thread.graph:
            raise RuntimeError("operation not permitted when stream is capturing")
        if self._sync_debug_mode:
            warnings.warn("called a synchronizing CUDA operation", stacklevel=1)
        frame = sys._getframe()
        while frame.f_back and frame.f_code.co_filename.startswith((_TORCH, __file__)):
            frame = frame.f_back
        line = f"{Path(frame.f_code.co_filename).name}:{frame.f_lineno}"
        self.syncs[line, cause] += 1

    def _replacements(self):
        """What the rest of PyTorch, and of Python, must be told."""
        run = threading.Thread.run

        def run_emulated(thread):
            with _Calls(self), _Kernels(self):
                run(thread)

        def restore(storage, location):
            if location.startswith(self.kind):
                storage.block = _Block(self, self._locate(location), storage.nbytes())
                return storage

        def tag(storage):
            if block := getattr(storage, "block", None):
                return str(block.place)

        registry = [(0, tag, restore), *torch.serialization._package_registry]
        stream = SimpleNamespace(is_capturing=lambda: False)
        return {
            "threading.Thread.run": run_emulated,
            "torch.Generator": _Generator,
            "torch.serialization._package_registry": registry,
            "torch.accelerator.current_stream": lambda *_: stream,
            # Cached like the original, which PyTorch's compiler unwraps on import.
            "torch.backends.mps.is_available": cache(lambda: self.kind == "mps"),
            "torch.cuda.is_available": self._cuda_starts,
            "torch.cuda.device_count": lambda: len(self.cards) * (self.kind == "cuda"),
        } | {
            f"torch.{name}": value
            for name, value in (self._cuda() if self.kind == "cuda" else self._mps())
        }

    def _cuda_starts(self):
        if self.old_driver and not self._has_complained:
            self._has_complained = True  # PyTorch, too, says it once
            warnings.warn(
                "CUDA initialization: The NVIDIA driver is too old", stacklevel=2
            )
        return self.kind == "cuda" and not self.old_driver

    def _cuda(self):
        def properties(device=None):
            major, minor = self._capability(device)
            return SimpleNamespace(
                name=f"Emulated {self.cards[self._locate(device).index]}",
                major=major,
                minor=minor,
                total_memory=self.memory,
                multi_processor_count=132,
            )

        def used(device=None):
            return self.allocated[self._locate(device).index]

        def peak(device=None):
            return self.peak[self._locate(device).index]

        def reset_peak(device=None):
            self.peak[self._locate(device).index] = used(device)

        def set_device(device):
            self._thread.current = self._locate(device).index

        def no_compiler(*args, **kwargs):
            raise RuntimeError("the emulated card has no compiler")

        return {
            "compile": no_compiler,
            "cuda.CUDAGraph": partial(Graph, self),
            "cuda.graph": partial(capturing, self),
            "cuda.get_sync_debug_mode": lambda: self._sync_debug_mode,
            "cuda.set_sync_debug_mode": partial(setattr, self, "_sync_debug_mode"),
            "cuda.Stream": lambda device: object(),
            "cuda.stream": nullcontext,
            "cuda.device": nullcontext,
            "cuda.get_device_properties": properties,
            "cuda.get_arch_list": lambda: _BUILDS,
            "cuda.current_device": lambda: self._locate().index,
            "cuda.set_device": set_device,
            "cuda.mem_get_info": lambda d=None: (self.memory - used(d), self.memory),
            "cuda.memory_allocated": used,
            "cuda.memory_reserved": used,
            "cuda.max_memory_allocated": peak,
            "cuda.reset_peak_memory_stats": reset_peak,
            "cuda.synchronize": lambda *_: self._wait("synchronize"),
            "cuda.get_rng_state": lambda *_: torch.get_rng_state(),
            "cuda.is_current_stream_capturing": lambda: False,
            "backends.cudnn.is_acceptable": lambda _: False,
        }.items()

    def _mps(self):
        return {
            "mps.recommended_max_memory": lambda: self.memory,
            "mps.current_allocated_memory": lambda: self.allocated[0],
            "mps.synchronize": lambda: self._wait("synchronize"),
            "mps.get_rng_state": lambda *_: torch.get_rng_state(),
        }.items()


class _ThreadState(threading.local):
    current = 0  # the GPU that a bare "cuda" means
    arguments = ()  # of the Python call that is under way
    destination = None  # of that call, if it names one
    graph = None  # that is being captured


class _Block:
    """The mark on a storage, which holds a GPU's memory for as long as it lives."""

    __slots__ = ("allocated", "place", "size")

    def __init__(self, gpu, place, size):
        self.allocated, self.place, self.size = gpu.allocated, place, size
        index = place.index
        gpu.allocated[index] += size
        gpu.peak[index] = max(gpu.peak[index], gpu.allocated[index])

    def __del__(self):
        self.allocated[self.place.index] -= self.size


class _AnyGenerator(type(_HostGenerator)):
    def __instancecheck__(cls, other):
        return isinstance(other, _HostGenerator)


class _Generator(_HostGenerator, metaclass=_AnyGenerator):
    """The CPU's generator, reporting the device that it was made for."""

    def __new__(cls, device="cpu"):
        self = super().__new__(cls)
        self._device = torch.device(device)
        return self

    @property
    def device(self):
        return self._device

    def __reduce__(self):
        return _Generator, (self._device,), super().__reduce__()[2]


def _storage(tensor):
    while _functorch.is_functorch_wrapped_tensor(tensor):
        tensor = _functorch.get_unwrapped(tensor)
    return torch._C.TensorBase.untyped_storage(tensor)


def _place(tensor):
    try:
        block = getattr(_storage(tensor), "block", None)
    except NotImplementedError:  # a sparse tensor has no storage
        return _HOST
    return block.place if block else _HOST


def _tensors(values):
    found = []
    for value in values:
        if isinstance(value, Tensor):
            found.append(value)
        elif isinstance(value, (list, tuple)):
            found += _tensors(value)
    return found


def _first_gpu(values):
    """The first GPU that holds one of the values, or else the host."""
    return next((p for p in map(_place, _tensors(values)) if p is not _HOST), _HOST)


class _Calls(TorchFunctionMode):
    """What Python sees: .device, .to, .numpy, device=, generator= and autocast."""

    def __init__(self, gpu):
        self.gpu = gpu

    def __torch_function__(self, func, types, args=(), kwargs=None):
        name = getattr(func, "__name__", "")
        if name == "__get__":
            asked = getattr(func.__self__, "__name__", "")
            if asked in _PLACE_PROPERTIES and (place := _place(args[0])) is not _HOST:
                return place if asked == "device" else asked == f"is_{place.type}"
            return func(*args)
        kwargs = kwargs or {}
        self.gpu._thread.arguments = args
        try:
            if name in _WATCHED or "device" in kwargs or "generator" in kwargs:
                return self._watched(func, name, args, dict(kwargs))
            return self._autocast(func, args, kwargs)
        finally:
            self.gpu._thread.arguments = ()

    def _watched(self, func, name, args, kwargs):
        if name == "_parse_to":
            return func(*args, **kwargs)
        if name in _MOVES:
            return self._move(name, *args, **kwargs)
        gpu, named = self.gpu, kwargs.get("device")
        if name in _CONVERSIONS:  # a list of a GPU's tensors makes a tensor on the host
            source = _place(args[0]) if isinstance(args[0], Tensor) else _HOST
        else:
            source = _first_gpu([*args, *kwargs.values()])
        place = source if named is None else gpu._locate(named)
        generator = kwargs.get("generator")
        if generator is not None and generator.device.type != place.type != "meta":
            raise RuntimeError(
                f"Expected a '{place.type}' device type for generator but found "
                f"'{generator.device.type}'"
            )
        if place.type == "meta" or source is place is _HOST:
            return func(*args, **kwargs)
        if name in ("numpy", "__array__"):
            raise TypeError(f"can't convert {source} device type tensor to numpy")
        if name == "tolist":
            gpu._wait(name)
        if name == "__deepcopy__":
            return self._made_on(place, partial(func, *args))
        if named is None and name not in _CONVERSIONS:
            result = self._autocast(func, args, kwargs)
            if name in _RECURRENT and gpu.kind == "cuda":
                _refuse_backward_in_eval_mode(result[0], training=args[6])
            return result
        make = partial(func, *args, **kwargs | {"device": _HOST})
        if name in _CONVERSIONS and (source != place or name == "new_tensor"):
            gpu._wait("copy")
            return self._made_on(place, lambda: make().clone())
        return self._made_on(place, make)

    def _move(self, name, tensor, *args, copy=False, **kwargs):
        if name == "cuda":
            args = (self.gpu._locate(args[0] if args else kwargs.pop("device", None)),)
        elif name == "cpu":
            args = (_HOST,)
        device, dtype, _, layout = torch._C._nn._parse_to(*args, **kwargs)
        source = _place(tensor)
        if args and isinstance(args[0], Tensor):
            device = _place(args[0])
        place = source if device is None else self.gpu._locate(device)
        layout = layout or torch.preserve_format
        convert = partial(tensor.to, dtype=dtype, memory_format=layout)
        if place == source or place.type == "meta":
            return convert(device=None if place == source else place, copy=copy)
        self.gpu._wait("copy")
        moved = self._made_on(place, partial(convert, copy=True))
        if moved.requires_grad:  # its gradient goes back the way that it came
            moved.grad_fn.register_hook(
                lambda grads, _: (self._made_on(source, grads[0].clone),)
            )
        return moved

    def _made_on(self, place, make):
        thread = self.gpu._thread
        thread.destination = place
        try:
            result = make()
        finally:
            thread.destination = None
        if place is not _HOST:
            self.gpu._put(result, place)
        return result

    def _autocast(self, func, args, kwargs):
        """The GPU's autocast must reach its tensors, and the CPU's must not."""
        kind = self.gpu.kind
        wanted, host = torch.is_autocast_enabled(kind), torch.is_autocast_enabled("cpu")
        if not (wanted or host) or _first_gpu(args) is _HOST:
            return func(*args, **kwargs)
        with torch.autocast("cpu", torch.get_autocast_dtype(kind), enabled=wanted):
            return func(*args, **kwargs)


def _refuse_backward_in_eval_mode(output, training):
    def refuse(gradient):
        raise RuntimeError("cudnn RNN backward can only be called in training mode")

    if torch.backends.cudnn.enabled and output.requires_grad and not training:
        output.register_hook(refuse)


class _Kernels(TorchDispatchMode):
    """What the dispatcher sees, backward passes and vmap included."""

    def __init__(self, gpu):
        super().__init__()
        self.gpu = gpu

    @classmethod
    def _should_skip_dynamo(cls):
        return False  # or importing dynamo costs seconds

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        with torch._C.DisableTorchFunction():
            if func.is_view:  # which shares its storage, and so its mark
                return func(*args, **kwargs or {})
            return self._run(func, func._opname, args, kwargs or {})

    def _run(self, func, name, args, kwargs):
        gpu = self.gpu
        place = gpu._thread.destination or self._agreed_place(func, name, args, kwargs)
        if place is _HOST or name == "set_":
            return func(*args, **kwargs)
        if func.namespace == "mkldnn":
            raise NotImplementedError(f"{func} has no {gpu.kind} kernel")
        factors = self._factors(name, args, place) if name in _PRODUCTS else args
        result = func(*factors, **kwargs)
        outputs = [result] if isinstance(result, Tensor) else _tensors([result])
        for output in outputs:
            gpu._put(output, place)
        if graph := gpu._thread.graph:
            graph.note(func, args, kwargs, result)
        elif _launches(func) and (not outputs or any(map(Tensor.numel, outputs))):
            if CARDS[gpu.cards[place.index]] < CARDS["T4"]:
                raise RuntimeError("CUDA error: no kernel image is available")
            gpu.launches[name] += 1
        if name in _WAIT or (name in _INDEXING and _has_mask(args[1])):
            gpu._wait(name)
        return result

    def _agreed_place(self, func, name, args, kwargs):
        """Where the operator runs, if its tensors' places allow it."""
        inputs = _tensors((*args, *kwargs.values()) if kwargs else args)
        if not inputs:  # made inside another function, for that function's tensors
            return _first_gpu(self.gpu._thread.arguments)
        places = list(map(_place, inputs))
        first = places[0]
        if places.count(first) == len(places) or name == "set_":
            return first
        if name == "copy_":
            if args[1].ndim or places[1] is not _HOST:
                self.gpu._wait("copy")
            return first
        gpus = set(places) - {_HOST}
        strays = [t for t, place in zip(inputs, places, strict=True) if place is _HOST]
        if name in _INDEXING:  # the indices may be on the host, and so may one value
            values = args[2:3]
            allowed = first is not _HOST and not any(
                value.ndim and _place(value) is _HOST for value in values
            )
            self.gpu._wait("indices on the host")
        else:
            allowed = _takes_host_scalars(func) and not any(t.ndim for t in strays)
            allowed &= first is not _HOST or not name.endswith("_")
        if len(gpus) > 1 or not allowed:
            found = " and ".join(sorted(map(str, set(places))))
            raise RuntimeError(
                f"Expected all tensors to be on the same device, but found {found}, "
                f"in {func}"
            )
        return gpus.pop()

    def _factors(self, name, args, place):
        """The arguments of a product, as the card reads them."""
        gpu, dtype = self.gpu, args[1].dtype
        gpu.products[dtype] += 1
        if gpu.kind != "cuda":
            return args
        if not (dtype.is_floating_point or dtype.is_complex):
            raise NotImplementedError(f'"{name}_cuda" not implemented for {dtype}')
        backends = torch.backends
        library = backends.cudnn.conv if "conv" in name else backends.cuda.matmul
        has_tf32 = dtype is torch.float32 and CARDS[gpu.cards[place.index]] >= (8, 0)
        if not has_tf32 or library.fp32_precision != "tf32":
            return args
        return [_tf32(a) if i in _PRODUCTS[name] else a for i, a in enumerate(args)]


def _tf32(values):
    """Rounded to 10 bits of mantissa, from 23."""
    return ((values.view(torch.int32) + 2**12) & -(2**13)).view(torch.float32)


def _has_mask(indices):
    return any(index.dtype is torch.bool for index in _tensors(indices))


@cache
def _launches(func):
    return func._opname not in _NO_KERNEL and torch.Tag.inplace_view not in func.tags


@cache
def _takes_host_scalars(func):
    name = func._opname
    elementwise = torch.Tag.pointwise in func.tags or name in ("fill_", "masked_fill_")
    return elementwise and not name.startswith("addc")
