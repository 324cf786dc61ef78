"""The LoRA training loop, with checkpoints. The order of examples depends on the step alone, so it resumes exactly."""

import math
import random
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import peft
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from encoder_probe.errors import ProbeError
from encoder_probe.models.cpu_kernels import cpu_kernels
from encoder_probe.models.vlm.hf_files import is_folder
from encoder_probe.models.vlm.hf_model import ChatModel
from encoder_probe.models.weights.hf_folders import TRAINING_NOTES
from encoder_probe.monitor import Monitor
from encoder_probe.stimuli.plates.questions import right_reply
from encoder_probe.stimuli.question import Question
from encoder_probe.store.files import replacing, replacing_folder, write_json
from encoder_probe.training.recipe import Recipe

_CACHE_BYTES = 4 << 30
_IGNORED = -100  # the target of a token that is not scored
_WARM_UP_SHARE = 0.05


def _padded(rows: list[Tensor], value: int) -> Tensor:
    """Pad on the right, which is out of a causal model's sight and so needs no mask."""
    return torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=value)


def _with_answer(inputs: Mapping[str, Tensor], answer: Tensor) -> dict[str, Tensor]:
    """Append all but the last of the answer's tokens to one prompt's inputs."""
    tokens = answer[None, :-1]
    additions = {"input_ids": tokens, "attention_mask": torch.ones_like(tokens)}
    extended = dict(inputs)
    for key, value in inputs.items():
        if value.shape == inputs["input_ids"].shape:  # one value a token
            addition = additions.get(key, torch.zeros_like(tokens))
            extended[key] = torch.cat([value, addition.to(value.dtype)], dim=1)
    return extended


class AnswerLoss:
    """The loss on the tokens of the right answer.

    The vision tower is frozen, so its features are computed once a plate and spliced into the text.

    Where a model's own forward pass does more than that (Qwen-VL's positions, Gemma 3's attention), splicing would
    train something else. It is checked on one example, and such a model gets its own pass, one example at a time.
    """

    def __init__(self, chat: ChatModel, sample: Question) -> None:
        self._chat = chat
        self._model = chat.model
        self._features: dict[object, Tensor] = {}
        self._prompts: dict[str, Tensor] = {}  # plates are all one size, so the tokens depend on the words alone
        plain_state = self._last_hidden_state(self._plain, sample)
        try:
            self.splices = torch.equal(self._last_hidden_state(self._spliced, sample), plain_state)
        except (AttributeError, TypeError, RuntimeError):
            self.splices = False

    def _last_hidden_state(self, loss: Callable[[Sequence[Question]], Tensor], sample: Question) -> Tensor:
        """Catch the language model's output. Equal inputs give equal bits, so it is compared without a tolerance."""
        states: list[Tensor] = []

        def keep(_module: Any, _inputs: Any, output: Any) -> None:
            states.append(output[0])

        with torch.no_grad(), self._model.get_decoder().register_forward_hook(keep):
            loss([sample])
        return states[-1] if states else torch.tensor(torch.nan)

    def __call__(self, questions: Sequence[Question]) -> Tensor:
        """Return the mean loss over the batch's answer tokens."""
        return self._spliced(questions) if self.splices else self._plain(questions)

    def answer_tokens(self, question: Question) -> Tensor:
        """Return the tokens that the answer adds to the prompt, and the token that ends the turn."""
        chat = self._chat
        added = chat.reply_tokens(chat.prompt(question), right_reply(question.entry))
        return torch.tensor([*added, chat.tokenizer.eos_token_id], device=chat.device)

    def _plain(self, questions: Sequence[Question]) -> Tensor:
        losses = []
        for question in questions:
            answer = self.answer_tokens(question)
            inputs = _with_answer(self._chat.inputs([question]), answer)
            logits = self._model(**inputs, use_cache=False).logits[0, -len(answer) :]
            losses.append(cross_entropy(logits.float(), answer, reduction="none"))
        return torch.cat(losses).mean()

    def _image_features(self, inputs: Mapping[str, Tensor]) -> Tensor:
        """Run the vision tower, and return image token × width."""
        image_inputs = {key: value for key, value in inputs.items() if value.shape != inputs["input_ids"].shape}
        with torch.no_grad():
            output: Any = self._model.get_image_features(**image_inputs)
        parts = getattr(output, "pooler_output", output)
        return torch.cat([part.reshape(-1, part.shape[-1]) for part in parts])

    def _prompt_and_features(self, question: Question) -> tuple[Tensor, Tensor]:
        features = self._features.get(question.image)
        if features is None or question.prompt not in self._prompts:
            inputs = self._chat.inputs([question])
            self._prompts[question.prompt] = inputs["input_ids"][0]
        if features is None:
            features = self._image_features(inputs)
            if (len(self._features) + 1) * features.nbytes <= _CACHE_BYTES:
                self._features[question.image] = features.cpu()
        return self._prompts[question.prompt], features.to(self._chat.device)

    def _spliced(self, questions: Sequence[Question]) -> Tensor:
        prompts, features = zip(*map(self._prompt_and_features, questions), strict=True)
        token_rows = []
        target_rows = []  # the token that should follow each
        for question, prompt in zip(questions, prompts, strict=True):
            answer = self.answer_tokens(question)
            token_rows.append(torch.cat([prompt, answer[:-1]]))
            target_rows.append(torch.cat([torch.full_like(prompt[1:], _IGNORED), answer]))
        tokens = _padded(token_rows, self._chat.tokenizer.pad_token_id)
        targets = _padded(target_rows, _IGNORED)
        embeddings = self._model.get_input_embeddings()(tokens)
        is_image = (tokens == self._model.config.image_token_id)[..., None]
        embeddings = embeddings.masked_scatter(is_image, torch.cat(features).to(embeddings.dtype))
        scored = targets.shape[1] - min(map(len, prompts)) + 1  # no answer begins before the shortest prompt ends
        logits = self._model(inputs_embeds=embeddings, use_cache=False, logits_to_keep=scored).logits
        return cross_entropy(logits.float().flatten(0, 1), targets[:, -scored:].flatten(), ignore_index=_IGNORED)


def recompute_activations(decoder: Any) -> None:
    """Turn on gradient checkpointing. It needs training mode, which we set for the blocks but not their dropout."""
    with warnings.catch_warnings(action="ignore", category=FutureWarning):  # transformers 5.0 has no other name for it
        decoder.gradient_checkpointing_enable({"use_reentrant": False})
    for module in decoder.modules():
        module.training = getattr(module, "gradient_checkpointing", False)


class Trainer:
    """Adapts every linear layer of the language model, and nothing else."""

    def __init__(self, chat: ChatModel, examples: Sequence[Question], recipe: Recipe) -> None:
        self._chat = chat
        self._examples = examples
        self._recipe = recipe
        self._loss = AnswerLoss(chat, examples[0])
        decoder = chat.model.get_decoder()
        linear = {module for module in decoder.modules() if isinstance(module, torch.nn.Linear)}
        targets = [name for name, module in chat.model.named_modules() if module in linear]
        torch.manual_seed(recipe.seed)
        config = peft.LoraConfig(r=recipe.rank, lora_alpha=2 * recipe.rank, target_modules=targets)
        self.model = peft.get_peft_model(chat.model, config)
        if chat.device.type == "cuda":  # a 7B model's activations would not fit otherwise
            recompute_activations(decoder)
        self._weights = [weight for weight in self.model.parameters() if weight.requires_grad]
        self._optimizer = torch.optim.AdamW(self._weights, weight_decay=0)
        self._scaler = torch.amp.GradScaler(chat.device.type, enabled=chat.precision == "fp16")
        self.steps = recipe.steps(len(examples))
        self.losses: list[float] = []

    def _batch(self, step: int) -> list[Question]:
        size = self._recipe.batch_size
        batches_per_epoch = math.ceil(len(self._examples) / size)
        epoch, batch = divmod(step, batches_per_epoch)
        shuffled = random.Random(f"{self._recipe.seed} {epoch}").sample(self._examples, len(self._examples))
        return shuffled[batch * size : (batch + 1) * size]

    def step(self) -> None:
        """Take one step, at a rate with linear warm-up and then linear decay."""
        step = len(self.losses)
        warm_up = (step + 1) / math.ceil(_WARM_UP_SHARE * self.steps)
        decay = 1 - step / self.steps
        self._optimizer.param_groups[0]["lr"] = self._recipe.learning_rate * min(warm_up, decay)
        torch.manual_seed(self._recipe.seed + step)  # for a block that applies dropout itself
        with cpu_kernels(self._chat.device):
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
        """Train to the end.

        A checkpoint is taken only between steps, since a step cut short leaves the weights half-updated.
        """
        if self.resume(checkpoint):
            monitor.note(f"resuming at step {len(self.losses) + 1} of {self.steps}")
        while len(self.losses) < self.steps:
            self.step()
            monitor.progress(len(self.losses) / self.steps)
            if monitor.timer.is_due:
                self.save_checkpoint(checkpoint)
                monitor.saved(len(self.losses) / self.steps)

    def save_adapter(self, folder: Path, base: str, notes: dict[str, object]) -> None:
        """Save the adapter.

        `base` is the name that finds the base model again: a hub id, or a folder. `notes` are saved with it.
        """
        if is_folder(base):
            base = str(Path(base).expanduser().resolve())
        self.model.peft_config["default"].base_model_name_or_path = base
        folder.parent.mkdir(exist_ok=True)
        with replacing_folder(folder, keep_existing=True) as scratch:
            self.model.save_pretrained(str(scratch), save_embedding_layers=False)
            notes = {"base_revision": self._chat.revision, **notes, **self._recipe.to_json()}
            plates = sorted({example.group for example in self._examples})
            write_json(scratch / TRAINING_NOTES, notes | {"trained_on": plates, "losses": self.losses})
