import pytest
import torch
import transformers as tf

from encoder_probe.models.vlm import tiles
from encoder_probe.models.vlm.tiles import TileReuse

SMALL = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
VISION = SMALL | {"image_size": 8, "patch_size": 4}
TILES = torch.rand(4, 3, 8, 8, generator=torch.Generator().manual_seed(0))
BATCHES = ([0, 0], [0, 1, 1, 2], [2, 0], [3], [1, 3, 1])


def shown_to(layer):
    counts = []
    layer.register_forward_pre_hook(lambda _, inputs: counts.append(len(inputs[0])))
    return counts


@pytest.mark.parametrize(("room", "expected"), [(1 << 20, [2, 2, 1]), (0, [2, 3, 2, 1, 2])])
@torch.no_grad()
def test_each_distinct_tile_is_run_once_while_there_is_room(monkeypatch, room, expected):
    monkeypatch.setattr(tiles, "_MOST_BYTES", room)
    tower = tf.CLIPVisionModel(tf.CLIPVisionConfig(**VISION)).eval()
    plain = [tower(TILES[batch], output_hidden_states=True) for batch in BATCHES]
    counts = shown_to(next(each for each in tower.modules() if isinstance(each, torch.nn.Conv2d)))
    reuse = TileReuse(tower)
    for batch, output in zip(BATCHES, plain, strict=True):
        with reuse:
            torch.testing.assert_close(dict(tower(TILES[batch], output_hidden_states=True)), dict(output))
    assert counts == expected


class Masked(torch.nn.Module):
    def forward(self, pixel_values, mask):
        return (pixel_values * mask[:, None]).flatten(1)


def test_a_tile_under_another_mask_is_another_tile():
    tower, masks = Masked(), torch.stack([torch.ones(8, 8), torch.eye(8)]).bool()
    with TileReuse(tower):
        assert tower(TILES[[0, 0]], mask=masks).equal(Masked()(TILES[[0, 0]], masks))


class Joining(torch.nn.Module):
    """Gives one sequence for all its tiles, as Pixtral's tower does."""

    def forward(self, pixel_values):
        return pixel_values.reshape(1, -1, 3)


@pytest.mark.parametrize("batches", [BATCHES, ([0], [0, 1]), ([0, 1, 1],)])
def test_a_tower_that_joins_its_tiles_runs_as_it_is(batches):
    with TileReuse(tower := Joining()):
        for batch in batches:
            assert tower(TILES[batch]).equal(Joining()(TILES[batch]))
