"""The adaptive solver beside a plain loop, in scenes that have no flat maps."""

from collections.abc import Mapping

from encoder_probe.stimuli.protocol import Protocol
from jobs.speed.comparison import iou_error
from jobs.speed.targets import CELL_TOLERANCE, Target
from jobs.speed.timings import Timer
from jobs.support.markdown import print_rows

# The solver's constants were tuned on the flat patch, at another lightness, seed, hues and chromas.
UNTUNED = Protocol(lightness=58, seed=11, hues=(35, 155, 275), chromas=(10, 40))


def run(timer: Timer, specs: Mapping[str, str], protocol: Protocol, slow_cells: int) -> list[Target]:
    rows = []
    targets = []
    for scene in ("disc", "texture"):
        in_scene = protocol.model_copy(update={"scene": scene})
        speed_ups, errors, drawing_shares = [], [], []
        for name, spec in specs.items():
            plain = timer.run(spec, "plain loop in a scene", "fp32", in_scene, slow_cells)
            ours = timer.run(spec, "adaptive", "fp32", in_scene, in_scene.cells)
            speed_up = plain.seconds_per_cell / ours.seconds_per_cell
            error = iou_error(ours, plain).max()
            drawing = ours.draw_seconds / ours.seconds
            speed_ups.append(speed_up)
            errors.append(error)
            drawing_shares.append(drawing)
            rows.append(
                {
                    "scene": scene,
                    "encoder": name,
                    "plain loop: s per cell": f"{plain.seconds_per_cell:.3g}",
                    "adaptive: s per cell": f"{ours.seconds_per_cell:.3g}",
                    "speed-up": f"{speed_up:.1f}",
                    "passes per cell": f"{ours.passes / len(ours.cells):.0f}",
                    "largest IoU error": f"{error:.4f}",
                    "drawing": f"{drawing:.2%}",
                }
            )
        targets += [
            Target(f"{scene}: adaptive's speed-up, least", min(speed_ups), "≥", 12),
            Target(f"{scene}: adaptive's largest IoU error", max(errors), "≤", CELL_TOLERANCE),
            Target(f"{scene}: time in drawing, %", 100 * max(drawing_shares), "<", 5),
        ]
    print_rows(rows)
    return targets
