"""transformers' models that take an image in a way of their own, against their own outputs."""

import numpy as np
import pytest
import torch
import transformers as tf

from encoder_probe import embed

SMALL = {"hidden_size": 48, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
PIXELS = np.random.default_rng(0).integers(0, 256, (2, 32, 32, 3), np.uint8)


@pytest.fixture
def saved(tmp_path):
    torch.manual_seed(0)

    def save(model, processor):
        model.eval().save_pretrained(tmp_path)
        processor.save_pretrained(tmp_path)
        return f"hf:{tmp_path}"

    return save


def assert_gives(name, expected, **settings):
    np.testing.assert_allclose(embed(name, PIXELS, **settings), expected.detach(), atol=1e-4)


def test_naflex_gets_a_list_of_patches(saved):
    model = tf.Siglip2VisionModel(tf.Siglip2VisionConfig(**SMALL, num_patches=16, patch_size=8))
    processor = tf.Siglip2ImageProcessor(patch_size=8, max_num_patches=16)
    assert_gives(saved(model, processor), model(**processor(list(PIXELS), return_tensors="pt")).pooler_output)


@pytest.mark.parametrize("readout", ["cls", "mean", "flatten"])
def test_dinov3s_readouts_know_its_registers(saved, readout):
    model = tf.DINOv3ViTModel(tf.DINOv3ViTConfig(**SMALL, image_size=32, patch_size=8, num_register_tokens=4))
    processor = tf.DINOv3ViTImageProcessor(size={"height": 32, "width": 32})
    name = saved(model, processor)
    tokens = model(**processor(list(PIXELS), return_tensors="pt")).last_hidden_state
    expected = {"cls": tokens[:, 0], "mean": tokens[:, 5:].mean(dim=1), "flatten": tokens.flatten(1)}
    assert_gives(name, expected[readout], readout=readout)


def test_vjepa_sees_a_still_clip(saved):
    predictor = {"pred_hidden_size": 48, "pred_num_hidden_layers": 1, "pred_num_attention_heads": 2}
    model = tf.VJEPA2Model(tf.VJEPA2Config(**SMALL, **predictor, crop_size=32, patch_size=8))
    processor = tf.VJEPA2VideoProcessor(crop_size=32)
    name = saved(model, processor)
    images = torch.tensor((PIXELS / 255 - processor.image_mean) / processor.image_std).float().permute(0, 3, 1, 2)
    assert_gives(name, model.get_vision_features(images[:, None].repeat(1, 2, 1, 1, 1)).mean(dim=1))
