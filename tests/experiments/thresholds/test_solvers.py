import numpy as np
import pytest
import torch
from scipy.interpolate import RBFInterpolator
from scipy.spatial.distance import cdist, cosine
from toy_encoders import Toy

from encoder_probe import ProbeError, probe
from encoder_probe.experiments.thresholds import surrogate

CELLS = {"hues": [80, 280], "input_size": 2, "device": "cpu"}
ADAPTIVE = CELLS | {"solver": "adaptive"}
ROUGH = {
    "rippled": {"ripple": 0.02, "frequency": 100},
    "faint noise": {"ripple": 0.002, "frequency": 1e5},
    "loud noise": {"ripple": 0.05, "frequency": 1e5},
    "quantising": {"before": lambda _, colors: (colors * 255).round() / 255},
}


def test_exact_distances_are_cosine_distances():
    toy = Toy().double()
    cell = probe(toy, solver="exact", **CELLS).isel(encoder=0).sel(chroma=60, hue=280)

    def embed(srgb):
        return toy(torch.tensor(srgb.values, dtype=torch.float64).reshape(-1, 3, 1, 1)).detach().numpy()

    expected = [cosine(embed(cell.reference_srgb)[0], row) for row in embed(cell.srgb)]
    np.testing.assert_allclose(cell.distance, expected, rtol=1e-5, atol=1e-14)
    assert cell.measured.all()


def test_tiny_distances_keep_their_order():
    class FarFromOrigin(torch.nn.Module):
        def forward(self, images):
            return torch.nn.functional.pad(images[:, :, 0, 0], (0, 1), value=1e4)

    far = probe(FarFromOrigin(), solver="exact", **CELLS)
    assert far.distance.max() < 1e-8  # 1 − dot would be zero in fp32
    np.testing.assert_allclose(far.iou, probe("baseline:srgb", **CELLS).iou)


@pytest.mark.parametrize("protocol", ["balanced", "uniform"])
def test_adaptive_is_cheap_and_right_on_a_smooth_encoder(protocol):
    toy = Toy()
    adaptive, exact = (
        probe(toy, protocol=protocol, **ADAPTIVE),
        probe(Toy(), protocol=protocol, solver="exact", **CELLS),
    )
    assert abs(adaptive.iou - exact.iou).max() <= 0.01
    assert adaptive.forward_passes.sum() == toy.passes <= 8 * 16
    measured = adaptive.measured.values
    np.testing.assert_allclose(adaptive.distance.values[measured], exact.distance.values[measured], rtol=1e-2)
    assert min(map(len, toy.batches[:2])) > 12  # batches span cells
    in_gamut = {"chroma": [5, 20]}
    np.testing.assert_allclose(adaptive.ellipse_ratio.sel(in_gamut), exact.ellipse_ratio.sel(in_gamut), rtol=0.01)


@pytest.mark.parametrize("kind", ROUGH)
def test_adaptive_pays_more_and_stays_right_on_a_rough_encoder(kind):
    adaptive, exact = (probe(Toy(**ROUGH[kind]), solver=s, seed=5, **CELLS) for s in ("adaptive", "exact"))
    error = abs(adaptive.iou - exact.iou)
    assert error.max() <= 0.01
    assert error.mean() <= 0.002
    assert adaptive.forward_passes.sum() > probe(Toy(), seed=5, **ADAPTIVE).forward_passes.sum()


def test_ten_times_the_samples_need_under_twice_the_passes():
    few, many = (
        probe(Toy(**ROUGH["rippled"]), samples=count, **ADAPTIVE).forward_passes.sum() for count in (500, 5000)
    )
    assert many < 2 * few


def test_a_noisy_cell_is_measured_in_full_once_interpolating_grows_costly(monkeypatch):
    monkeypatch.setattr("encoder_probe.experiments.thresholds.cell_search.MAX_KNOWN", 30)
    sizes, predict = [], surrogate.rough_chords
    monkeypatch.setattr(surrogate, "rough_chords", lambda *given: (sizes.append(len(given[1])), predict(*given))[1])
    adaptive, exact = (probe(Toy(**ROUGH["loud noise"]).double(), solver=s, **CELLS) for s in ("adaptive", "exact"))
    assert 30 <= max(sizes) < 34
    assert adaptive.measured.all()
    np.testing.assert_allclose(adaptive.distance, exact.distance, rtol=1e-5)


@pytest.mark.parametrize("solver", ["exact", "adaptive"])
def test_equal_colours_are_embedded_once_even_across_cells(solver):
    toy = Toy()
    cube = probe(toy, solver=solver, bits=8, chromas=[5], input_size=2, batch_size=16, device="cpu")
    seen = torch.cat(toy.batches)
    assert len(seen.unique(dim=0)) == len(seen) < cube.forward_passes.sum()
    assert cube.forward_passes.max() < 150


@pytest.mark.parametrize("solver", ["exact", "adaptive"])
def test_a_cell_does_not_depend_on_batch_size_or_other_cells(solver):
    def run(**settings):
        return probe(Toy(**ROUGH["rippled"]).double(), solver=solver, samples=100, bits=8, **CELLS | settings)

    alone, among = run(hues=[280], chromas=[5], batch_size=3), run(hues=[260, 280]).sel(hue=[280], chroma=[5])
    assert (alone.measured == among.measured).all()
    np.testing.assert_allclose(alone.distance, among.distance, rtol=1e-5)


@pytest.mark.parametrize("settings", [{"samples": 2}, {"samples": 14}, {"lightness": 0, "chromas": [0]}, {}])
def test_a_constant_module_scores_chance_in_any_cell(settings):
    cube = probe(Toy(before=lambda _, colors: colors * 0), **ADAPTIVE | settings)
    np.testing.assert_allclose(cube.iou, 1 / 3)


@pytest.mark.parametrize("solver", ["exact", "adaptive"])
def test_non_finite_embeddings_are_refused(solver):
    with pytest.raises(ProbeError, match="NaN"):
        probe(Toy(before=lambda _, colors: (colors - 0.3).sqrt()), solver=solver, **CELLS)


def test_interpolation_agrees_with_scipy():
    random = np.random.default_rng(0)
    colors, points = random.uniform(-1, 1, (50, 3)), random.normal(size=(20, 7))
    expected = np.linalg.norm(
        RBFInterpolator(colors[:20], points, kernel="cubic", degree=1)(colors) - points[0], axis=1
    )
    chords, _ = surrogate.rough_chords(colors, list(range(20)), points)
    np.testing.assert_allclose(chords, expected, atol=1e-6)


def test_the_gaussian_process_is_the_textbook_one(monkeypatch):
    random, length, rough_share = np.random.default_rng(0), 1.5, 0.01
    monkeypatch.setattr(surrogate, "_KERNELS", np.array([[length, rough_share]]))
    colors, points = random.uniform(-0.5, 0.5, (50, 3)), random.normal(size=(9, 7))
    gaps = cdist(colors, colors)
    # The large constant leaves the field's level free, as taking offsets from the reference does.
    kernel = length**2 * np.exp(-(gaps**2) / (2 * length**2)) + rough_share * (1 + gaps) * np.exp(-gaps) + 1e5
    weights = np.linalg.solve(kernel[:9, :9], kernel[:9]).T
    chords, spread = surrogate.smooth_chords(colors, list(range(9)), points)
    np.testing.assert_allclose(chords, np.linalg.norm(weights @ (points - points[0]), axis=1), rtol=1e-3, atol=1e-6)
    unexplained = (kernel.diagonal() - (weights * kernel[:, :9]).sum(axis=1))[9:]
    np.testing.assert_allclose(spread[9:] / spread[9], np.sqrt(unexplained / unexplained[0]), rtol=1e-3)
