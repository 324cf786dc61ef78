"""The LoRA training loop, with checkpoints. The order of examples depends on the step alone, so it resumes exactly."""

import math
import random
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import peft
import torch

from encoder_probe.errors import ProbeError
from encoder_probe.models.hf_folders import TRAINING_NOTES
from encoder_probe.models.vlm.hf_files import is_folder
from encoder_probe.models.vlm.hf_model import ChatModel
from encoder_probe.stage.monitor import Monitor
from encoder_probe.stimuli.question import Question
from encoder_probe.store.atomic import replacing, replacing_folder, write_json
from encoder_probe.training.loss import AnswerLoss
from encoder_probe.training.recipe import Recipe

_WARM_UP_SHARE = 0.05


def recompute_activations(decoder: Any) -> None:
    """Turn on gradient checkpointing. It needs training mode, which the blocks get and their dropout does not."""
    decoder.gradient_checkpointing_enable({"use_reentrant": False})
    for module in decoder.modules():
        module.training = getattr(module, "gradient_checkpointing", False)


class Trainer:
    """Adapts every linear layer of the language model, and nothing else."""

    def __init__(self, chat: ChatModel, examples: Sequence[Question], recipe: Recipe) -> None:
        self._chat, self._examples, self._recipe = chat, examples, recipe
        self._loss = AnswerLoss(chat, examples[0])
        decoder = chat.model.get_decoder()
        linear = {module for module in decoder.modules() if isinstance(module, torch.nn.Linear)}
        targets = [name for name, module in chat.model.named_modules() if module in linear]
        torch.manual_seed(recipe.seed)
        self.model = peft.get_peft_model(
            chat.model, peft.LoraConfig(r=recipe.rank, lora_alpha=2 * recipe.rank, target_modules=targets)
        )
        if chat.device.type == "cuda":  # a 7B model's activations would not fit otherwise
            recompute_activations(decoder)
        self._weights = [weight for weight in self.model.parameters() if weight.requires_grad]
        self._optimizer = torch.optim.AdamW(self._weights, weight_decay=0)
        self._scaler = torch.amp.GradScaler(chat.device.type, enabled=chat.precision == "fp16")
        self.steps = recipe.steps(len(examples))
        self.losses: list[float] = []

    def _batch(self, step: int) -> list[Question]:
        size = self._recipe.batch_size
        epoch, place = divmod(step, math.ceil(len(self._examples) / size))
        shuffled = random.Random(f"{self._recipe.seed} {epoch}").sample(self._examples, len(self._examples))
        return shuffled[place * size : (place + 1) * size]

    def step(self) -> None:
        """Linear warm-up, then linear decay."""
        step = len(self.losses)
        share = min((step + 1) / math.ceil(_WARM_UP_SHARE * self.steps), 1 - step / self.steps)
        self._optimizer.param_groups[0]["lr"] = self._recipe.learning_rate * share
        torch.manual_seed(self._recipe.seed + step)  # for a block that applies dropout itself
        loss = self._loss(self._batch(step))
        if not loss.isfinite():
            raise ProbeError(
                f"The loss is not finite at step {step + 1}. Lower finetune.learning_rate, or use bf16 or fp32."
            )
        self._optimizer.zero_grad()
        self._scaler.scale(loss).backward()
        self._scaler.unscale_(self._optimizer)
        torch.nn.utils.clip_grad_norm_(self._weights, 1)
        self._scaler.step(self._optimizer)
        self._scaler.update()
        self.losses.append(loss.item())

    def save_checkpoint(self, path: Path) -> None:
        state = {
            "weights": [weight.detach() for weight in self._weights],
            "optimizer": self._optimizer.state_dict(),
            "scaler": self._scaler.state_dict(),
            "losses": self.losses,
        }
        with replacing(path) as file:
            torch.save(state, file)

    def resume(self, path: Path) -> bool:
        try:
            state = torch.load(path, map_location=self._chat.device, weights_only=True)
        except Exception:  # absent, or damaged in one of many ways
            return False
        for weight, saved in zip(self._weights, state["weights"], strict=True):
            weight.data.copy_(saved)
        self._optimizer.load_state_dict(state["optimizer"])
        self._scaler.load_state_dict(state["scaler"])
        self.losses = state["losses"]
        return True

    def train(self, checkpoint: Path, monitor: Monitor) -> None:
        """A checkpoint is taken only between steps, since a step cut short leaves the weights half-updated."""
        if self.resume(checkpoint):
            monitor.note(f"resuming at step {len(self.losses) + 1} of {self.steps}")
        while len(self.losses) < self.steps:
            self.step()
            monitor.progress(len(self.losses) / self.steps)
            if monitor.checkpoint_due():
                self.save_checkpoint(checkpoint)
                monitor.saved(len(self.losses) / self.steps)

    def save_adapter(self, folder: Path, base: str, notes: dict[str, object]) -> None:
        """`base` is the name that finds the base model again: a hub id, or a folder. `notes` are saved with it."""
        self.model.peft_config["default"].base_model_name_or_path = (
            str(Path(base).expanduser().resolve()) if is_folder(base) else base
        )
        folder.parent.mkdir(exist_ok=True)
        with replacing_folder(folder, keep_existing=True) as scratch:
            self.model.save_pretrained(str(scratch), save_embedding_layers=False)
            notes = {"base_revision": self._chat.revision, **notes, **self._recipe.to_json()}
            plates = sorted({example.group for example in self._examples})
            write_json(scratch / TRAINING_NOTES, notes | {"trained_on": plates, "losses": self.losses})
