import numpy as np
import pytest
from safetensors.numpy import load_file

from o2p.features.dinov2 import PatchNetwork, resize_to_patch_grid
from o2p.features.dinov2_graph import OUTPUT_LAYERS, convert_checkpoint
from o2p.io.backbones import DEFAULT_BACKBONE, fetch_checkpoint, identify_backbone, load_network
from o2p.pooling.normalisation import normalize_l2


@pytest.fixture(scope="module")
def transformers():
    return pytest.importorskip("transformers", reason="needs the oracle: make torch")


def compute_expected_tokens(model, image):
    """Return PyTorch's (patches, layers, dims) patch tokens and its class token."""
    import torch

    pixels = (image / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    with torch.inference_mode():
        output = model.eval()(torch.tensor(pixels).float().permute(2, 0, 1)[None], output_hidden_states=True)
    layers = [output.hidden_states[layer] for layer in OUTPUT_LAYERS[:-1]]
    layers = [torch.nn.functional.layer_norm(layer, layer.shape[-1:], eps=1e-6) for layer in layers]
    tokens = torch.stack([*layers, output.last_hidden_state], 2)[0].numpy()
    return tokens[-(image.size // 588) :], tokens[0, -1]


def test_int8_network_agrees_with_pytorch(transformers, photo):
    directory = fetch_checkpoint(DEFAULT_BACKBONE).parent
    config = transformers.Dinov2Config(hidden_size=384, num_attention_heads=6, image_size=518)
    model = transformers.Dinov2Model.from_pretrained(directory, config=config)
    image = resize_to_patch_grid(photo, 12)
    expected, _ = compute_expected_tokens(model, image)
    actual = load_network(DEFAULT_BACKBONE).compute_tokens(image).layers.reshape(expected.shape).astype(np.float32)
    assert (np.median(np.vecdot(normalize_l2(actual), normalize_l2(expected)), axis=0) > 0.98).all()


@pytest.mark.parametrize("name", ["Dinov2", "Dinov2WithRegisters"])
def test_float32_network_equals_pytorch(transformers, photo, name, tmp_path):
    transformers.set_seed(0)
    config = getattr(transformers, f"{name}Config")(
        hidden_size=128, num_attention_heads=2, image_size=154, patch_size=14
    )
    model = getattr(transformers, f"{name}Model")(config)
    for parameter in model.parameters():
        parameter.data += 0.05 * parameter.data.clone().normal_()
    model.save_pretrained(tmp_path)
    tensors = load_file(tmp_path / "model.safetensors")
    image = resize_to_patch_grid(photo, 7)
    actual = PatchNetwork(convert_checkpoint(tensors, "float32")).compute_tokens(image)
    expected, expected_cls_token = compute_expected_tokens(model, image)
    np.testing.assert_allclose(actual.layers.reshape(expected.shape), expected, atol=0.01)
    np.testing.assert_allclose(actual.cls_token, expected_cls_token, atol=0.01)
    assert identify_backbone(str(tmp_path)).dims == 128
