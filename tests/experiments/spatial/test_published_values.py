"""A sample of the published numbers that the spatial tests rely on.

They are from Cai, Yin, Hammou & Mantiuk, "Do computer vision foundation models learn the low-level characteristics of
the human visual system?" (CVPR 2025, arXiv 2502.20256), and its repository, github.com/caiyancheng/VFM_HVS_CVPR2025.
"""

import pytest

from encoder_probe.experiments.spatial import TESTS, analysis
from encoder_probe.stimuli.spatial.conditions import conditions

CONDITION_COUNTS = {
    "gabor_ach": 20,
    "noise_ach": 20,
    "gabor_rg": 20,
    "gabor_yv": 16,
    "luminance": 20,
    "area": 20,
    "masking_coherent": 8,
    "masking_incoherent": 6,
    "matching": 72,
}
# (x, threshold contrast), at both ends of each test and at two places between.
THRESHOLDS = {
    # Predictions of castleCSF (Ashraf et al. 2024).
    "gabor_ach": [(0.5, 0.0227121), (1.85927, 0.00594606), (8.60552, 0.00876028), (32, 0.118184)],
    "noise_ach": [(0.5, 0.0118438), (1.85927, 0.00353556), (8.60552, 0.00790023), (32, 0.117137)],
    "gabor_rg": [(0.5, 0.00308585), (1.85927, 0.0025088), (8.60552, 0.0065214), (32, 0.0272165)],
    "gabor_yv": [(0.5, 0.0227623), (1.49376, 0.0205729), (4.46263, 0.0356532), (13.3322, 0.100621)],
    "luminance": [(0.1, 0.0460237), (1.10263, 0.01443), (18.1384, 0.0065845), (200, 0.00555282)],
    "area": [(0.0314159, 0.0427454), (0.134502, 0.0215018), (0.733789, 0.0110815), (3.14159, 0.0080202)],
    # Measured by Foley (1994).
    "masking_coherent": [(0.00787782, 0.0192287), (0.0201086, 0.020645), (0.0805229, 0.0666921), (0.203054, 0.112842)],
    # Measured by Gegenfurtner & Kiper (1992).
    "masking_incoherent": [
        (0.00789297, 0.0137015),
        (0.0318334, 0.0186547),
        (0.063103, 0.0284439),
        (0.12509, 0.0505978),
    ],
}
# (frequency, contrast at 5 cycles per degree, the contrast that matches it), measured by Georgeson & Sullivan (1975).
# Every frequency and every level is among them.
MATCHES = [
    (0.25, 0.629621, 0.661816),
    (0.5, 0.317274, 0.261761),
    (1, 0.159885, 0.11492),
    (2, 0.0805739, 0.0690011),
    (5, 0.0405796, 0.0354587),
    (10, 0.0204474, 0.0159316),
    (15, 0.00995635, 0.020324),
    (20, 0.00510285, 0.0436883),
    (25, 0.629621, 0.68206),
]
# Raw pixels, and one model of each family. The scores are in the order of CONDITION_COUNTS.
SCORES = {
    "no_encoder": [0.4688, 0.4594, 0.5293, 0.6581, 0.4188, 0.8981, 0.5057, 0.6746, 0.2657],
    "dino_vitb16": [0.5281, 0.4883, 0.6187, 0.5108, 0.4554, 0.9584, 0.4246, 0.6351, 0.4264],
    "dinov2_vits14": [0.3976, 0.4348, 0.4026, 0.4498, 0.4865, 0.7071, 0.8288, 0.9593, 0.3271],
    "ViT-L-14_openai": [0.4625, 0.5026, 0.4482, 0.4633, 0.4585, 0.8892, 0.5496, 0.7050, 0.4789],
    "sam_vit_h_4b8939": [0.3651, 0.3234, 0.3401, 0.4027, 0.5243, 0.9533, 0.3983, 0.5105, 0.5489],
    "sam2.1_hiera_tiny": [0.4058, 0.3483, 0.4192, 0.5416, 0.4966, 0.9660, 0.4137, 0.4646, 0.4805],
    "vit-mae-large": [0.4284, 0.4560, 0.3891, 0.4770, 0.5647, 0.8874, 0.6849, 0.7043, 0.4344],
    "stable-diffusion-v1-5": [0.3527, 0.4226, 0.8034, 0.6622, 0.4993, 0.8402, 0.5394, 0.5579, 0.4177],
    "cvvdp_hdr": [0.5545, 0.7817, 0.8196, 0.9347, 0.9020, 0.8937, 0.7418, 0.7626, 0.3423],
}


def test_each_test_has_the_published_number_of_conditions():
    assert {test: len(conditions((test,))) for test in TESTS} == CONDITION_COUNTS


@pytest.mark.parametrize("test", THRESHOLDS)
def test_the_human_thresholds_are_the_published_ones(test):
    ours = [(condition.x, condition.human) for condition in conditions((test,))]
    for published in THRESHOLDS[test]:
        assert pytest.approx(published, rel=2e-5) in ours


def test_the_human_matches_are_the_published_ones():
    ours = [(condition.x, condition.level, condition.human) for condition in conditions(("matching",))]
    for published in MATCHES:
        assert pytest.approx(published, rel=2e-5) in ours


def test_the_scores_of_other_models_are_the_published_ones():
    table = analysis.published()
    assert table.shape == (45, 9)
    assert table.loc[list(SCORES), list(CONDITION_COUNTS)].values.tolist() == list(SCORES.values())
