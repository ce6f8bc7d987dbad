"""The GPU path over a stand-in for a driver with two cards. test_gpu.py runs this file under the simulator.

Each array belongs to the card that was current when it was made, and work counts as pending until that card is
synchronised, as on hardware.
"""

import contextlib
from types import SimpleNamespace

import numpy as np
import pytest
from numba import cuda
from numba.cuda.simulator.cudadrv.devicearray import FakeCUDAArray
from numba.cuda.simulator.kernel import FakeCUDAKernel

import fuzzyseg
from fuzzyseg.runtime import cuda as gpu
from tests.images import noisy, quadrants

IMAGE = noisy(40 + 60 * quadrants((8, 10)), 15)
OPTIONS = {"method": "flicm", "max_iter": 2, "tol": 0}


def interface(array):
    return {"data": (array._ary.ctypes.data, False)}


class Tensor:
    """Like PyTorch's, it names no stream."""

    def __init__(self, array):
        self.array, self.shape, self.__cuda_array_interface__ = array, array.shape, interface(array)


class Cards:
    current = None

    def __init__(self):
        self.stack, self.allocations, self.unfinished_inputs, self.unfinished_launches = [0], [], set(), set()
        self.launches = []

    def __len__(self):
        return 2

    def __getitem__(self, number):
        selected = self.selected(number)
        selected.id = number
        return selected

    @contextlib.contextmanager
    def selected(self, number):
        self.stack.append(number)
        try:
            yield
        finally:
            self.stack.pop()

    def holder(self, address):
        return next(
            card for block, card in self.allocations if 0 <= address - block.ctypes.data < block.nbytes
        )

    def card_of(self, array):
        return self.holder(interface(array)["data"][0])

    def allocate(self, values):
        self.allocations.append((np.array(values), self.stack[-1]))
        return FakeCUDAArray(self.allocations[-1][0])

    def tensor(self, values, card):
        with self[card]:
            self.unfinished_inputs.add(card)
            return Tensor(self.allocate(values))

    def synchronize(self):
        self.unfinished_inputs.discard(self.stack[-1])
        self.unfinished_launches.discard(self.stack[-1])

    def launch(self, args):
        card = self.stack[-1]
        assert not self.unfinished_inputs, "an input is still being written"
        assert {self.card_of(each) for each in args if isinstance(each, FakeCUDAArray) and each.size} == {
            card
        }
        self.unfinished_launches.add(card)
        self.launches.append(card)


@pytest.fixture
def cards(monkeypatch):
    cards, run = Cards(), FakeCUDAKernel.__call__

    def launch(kernel, *args):
        if not kernel._device:
            cards.launch(args)
        return run(kernel, *args)

    driver = SimpleNamespace(
        binding=SimpleNamespace(CUpointer_attribute=SimpleNamespace(CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL=9)),
        driver=SimpleNamespace(cuPointerGetAttribute=lambda attribute, address: cards.holder(address)),
    )
    for owner, name, value in [
        (gpu, "driver", driver),
        (cuda, "gpus", cards),
        (cuda, "synchronize", cards.synchronize),
        (cuda, "to_device", cards.allocate),
        (cuda, "device_array", lambda shape, dtype: cards.allocate(np.empty(shape, dtype))),
        (cuda, "as_cuda_array", lambda tensor: tensor.array),
        (FakeCUDAArray, "__cuda_array_interface__", property(interface)),
        (FakeCUDAKernel, "__call__", launch),
    ]:
        monkeypatch.setattr(owner, name, value, raising=False)
    return cards


@pytest.mark.parametrize("mask_card", [0, 1])
def test_work_is_done_on_the_images_card_and_finished_at_both_ends(cards, mask_card):
    mask = IMAGE > 50
    result = fuzzyseg.segment(cards.tensor(IMAGE, 1), 3, mask=cards.tensor(mask, mask_card), **OPTIONS)
    assert not cards.unfinished_launches
    assert cards.card_of(result.labels) == cards.card_of(result.memberships) == 1
    assert not cards.unfinished_launches
    assert set(cards.launches) == {1} and cards.stack == [0]
    assert (result.labels.copy_to_host() == fuzzyseg.segment(IMAGE, 3, mask=mask, **OPTIONS).labels).all()


def test_host_image_goes_to_the_current_card(cards):
    cards.current = SimpleNamespace(id=1)
    fuzzyseg.segment(IMAGE, 3, device="cuda", **OPTIONS)
    assert set(cards.launches) == {1}


@pytest.mark.parametrize(
    ("step", "error"),
    [
        ("allocate", RuntimeError("[2] Call to cuMemAlloc results in CUDA_ERROR_OUT_OF_MEMORY")),
        ("launch", MemoryError("CUDA_ERROR_OUT_OF_MEMORY: The API call failed")),
    ],
)
def test_too_little_memory_is_a_clear_error(cards, monkeypatch, step, error):
    def refuse(*args):
        raise error

    monkeypatch.setattr(cards, step, refuse)
    with pytest.raises(fuzzyseg.DeviceError, match="too little free memory"):
        fuzzyseg.segment(IMAGE, 3, device="cuda", **OPTIONS)
    assert cards.stack == [0]
