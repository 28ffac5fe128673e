"""The advice for transformers, diffusers, timm, torchmetrics, torchvision and Lightning."""

from advice_support import Case, applied
from test_advice_recipes import LOSS, training

SMALL = "vocab_size=32, hidden_size=8, num_hidden_layers=1, num_attention_heads=2"


def forward_passes(family, head, options, call, steps=6):
    return f"""
from transformers import {family}Config, {family}{head}

device = torch_xla.device()
config = {family}Config({SMALL}, {options})
model = {family}{head}(config).to(device).eval().requires_grad_(False)
result = []
for step in range({steps}):
    ids = torch.randint(3, 32, (2, 6)).to(device)
    mask = (torch.arange(6) < torch.tensor([[6], [3 + step % 3]])).long().to(device)
    logits = model({call}).logits
    torch_xla.sync()
    result.append(logits)
"""


MASKED = "input_ids=ids, attention_mask=mask"
READY_MASK = "torch.where(mask[:, None, None, :].bool(), 0.0, -1e9)"
EAGER = {"size=8)": 'size=8, attn_implementation="eager")'}
GENERATE = f"""
from transformers import LlamaConfig, LlamaForCausalLM, StaticCache

device = torch_xla.device()
config = LlamaConfig({SMALL}, intermediate_size=8, eos_token_id=None, attn_implementation="eager")
model = LlamaForCausalLM(config).to(device).eval().requires_grad_(False)
ids = torch.randint(3, 32, (1, 4)).to(device)
result = model.generate(ids, max_new_tokens=8, do_sample=False)
"""
END_TOKEN = """


def end_token(module, args, output):
    torch_xla.sync()
    output.logits = output.logits.cpu()


model.register_forward_hook(end_token)"""
DECODE = """
cache = StaticCache(config, max_cache_len=12)
tokens, position = [ids], torch.arange(4).to(device)
for _ in range(8):
    logits = model(tokens[-1], past_key_values=cache, position_ids=position[None]).logits
    tokens.append(logits[:, -1:].argmax(-1))
    position = position[-1:] + 1
    torch_xla.sync()
result = torch.cat(tokens, 1)
"""
TRAINER = """
import tempfile

from transformers import DataCollatorWithPadding, Trainer, TrainingArguments


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(32, 2, padding_idx=0)

    def forward(self, input_ids, labels, attention_mask=None):
        logits = self.table(input_ids).sum(1)
        return {"loss": F.cross_entropy(logits, labels), "logits": logits}


rows = [{"input_ids": [1 + at] * 4, "labels": at % 2} for at in range(24)]
args = TrainingArguments(
    tempfile.mkdtemp(), num_train_epochs=1, per_device_train_batch_size=2,
    per_device_eval_batch_size=2, optim="sgd", save_strategy="no", report_to=[],
    logging_steps=100,
)
trainer = Trainer(model=Model(), args=args, train_dataset=rows)
trainer.train()
result = trainer.model.table.weight
"""
PADDED = (
    TRAINER.replace("[1 + at] * 4", "[1 + at] * (2 + at)")
    .replace("train_dataset=rows", "train_dataset=rows, data_collator=collator")
    .replace(
        "args = Training",
        """from tokenizers import Tokenizer, models
from transformers import PreTrainedTokenizerFast

words = Tokenizer(models.WordLevel({"pad": 0}, "pad"))
collator = DataCollatorWithPadding(PreTrainedTokenizerFast(tokenizer_object=words, pad_token="pad"))
args = Training""",
    )
)
SAMPLER = """
from diffusers import {0}Scheduler

device = torch_xla.device()
layer = nn.Conv2d(2, 2, 1).to(device).requires_grad_(False)
scheduler = {0}Scheduler()
scheduler.set_timesteps(12, device=device)
result = torch.randn(1, 2, 4, 4).to(device)
for t in scheduler.timesteps:
    noise = layer(result) * (t / 1000)
    result = scheduler.step(noise, t, result, generator=torch.Generator().manual_seed(0))[0]
    torch_xla.sync()
"""
NO_NOISE = ", generator=torch.Generator().manual_seed(0)", ""
LAYERDROP = """
from transformers import OPTConfig, OPTModel

device = torch_xla.device()
config = OPTConfig(
    vocab_size=32, hidden_size=4, ffn_dim=4, num_hidden_layers=10, num_attention_heads=1,
    word_embed_proj_dim=4, max_position_embeddings=8, dropout=0.0,
    layerdrop=0.5,
)
model = OPTModel(config).to(device).train().requires_grad_(False)
for step in range(12):
    hidden = model(torch.randint(3, 32, (1, 4)).to(device), use_cache=True).last_hidden_state
    torch_xla.sync()
"""
LAYERDROP_BY_A_FLAG = """
from transformers import BartConfig, BartModel

device = torch_xla.device()
config = BartConfig(
    vocab_size=32, d_model=4, encoder_ffn_dim=4, encoder_layers=10, encoder_attention_heads=1,
    decoder_ffn_dim=4, decoder_layers=1, decoder_attention_heads=1, max_position_embeddings=8,
    dropout=0.0, decoder_layerdrop=0.5,
    encoder_layerdrop=0.5,
)
encoder = BartModel(config).encoder.to(device).train().requires_grad_(False)
for step in range(12):
    hidden = encoder(torch.randint(3, 32, (1, 4)).to(device)).last_hidden_state
    torch_xla.sync()
"""
ERASING = """
from torchvision.transforms import v2

device = torch_xla.device()
erase = v2.RandomErasing(p=1.0, value="random")
result = torch.zeros(3).to(device)
for step in range(7):
    images = torch.randn(2, 3, 16, 16)
    result = result + erase(images.to(device)).mean((0, 2, 3))
    torch_xla.sync()
"""
MASKED_PATCHES = f"""
from transformers import BeitConfig, BeitForMaskedImageModeling

device = torch_xla.device()
config = BeitConfig({SMALL}, intermediate_size=8, image_size=8, patch_size=2, use_mask_token=True)
model = BeitForMaskedImageModeling(config).to(device).eval().requires_grad_(False)
for step in range(6):
    masked, labels = torch.arange(16)[None] < 3 + step, torch.randint(32, (1, 16))
    images, mask = torch.randn(1, 3, 8, 8).to(device), masked.to(device)
    labels = labels[masked].to(device)
    result = model(images, bool_masked_pos=mask, labels=labels).loss
    torch_xla.sync()
"""
WRAPPED = """
from peft import LoraConfig, get_peft_model

device = torch_xla.device()
base = nn.Sequential(nn.Linear(8, 8), nn.AdaptiveMaxPool2d(3))
model = get_peft_model(base, LoraConfig(r=2, target_modules=["0"])).to(device)
for step in range(6):
    result = model(torch.randn(2, 1, 8, 8).to(device)).sum()
    torch_xla.sync()
"""
CUTMIX = """
from timm.data import Mixup

device = torch_xla.device()
layer = nn.Conv2d(3, 2, 3).to(device).requires_grad_(False)
mixup = Mixup(mixup_alpha=0.0, cutmix_alpha=1.0, num_classes=4)
result = torch.zeros(()).to(device)
for step in range(10):
    images, labels = torch.randn(4, 3, 16, 16).to(device), torch.randint(4, (4,)).to(device)
    images, labels = mixup(images, labels)
    result = result + layer(images).pow(2).mean() + labels[0, 0]
    torch_xla.sync()
"""
NMS = """
from torchvision.ops import nms

device = torch_xla.device()
model = nn.Linear(8, 5).to(device).requires_grad_(False)
for step in range(10):
    out = model(torch.randn(24, 8).to(device)).sigmoid()
    boxes = torch.cat([out[:, :2], out[:, :2] + out[:, 2:4]], 1)
    kept = boxes[nms(boxes, out[:, 4], 0.4)]
    torch_xla.sync()
"""
LIGHTNING = """
import os

# Without this and the two replacements, Lightning asks a cloud's metadata server about TPUs.
os.environ["TPU_SKIP_MDS_QUERY"] = "1"
import lightning
from lightning.pytorch.accelerators import XLAAccelerator

lightning.fabric.accelerators.XLAAccelerator.is_available = staticmethod(lambda: True)
lightning.fabric.accelerators.XLAAccelerator.auto_device_count = staticmethod(lambda: 1)


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(8, 1)

    def training_step(self, batch):
        loss = self.layer(batch).pow(2).mean()
        self.log("loss", loss, prog_bar=True)
        return loss

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.05)


model = Model()
trainer = lightning.Trainer(
    accelerator=XLAAccelerator(), devices=1, max_epochs=1, logger=False, enable_checkpointing=False
)
trainer.fit(model, torch.utils.data.DataLoader(torch.randn(48, 8), batch_size=4))
result = model.layer.weight
"""
ACCURACY = training(
    "labels = torch.randint(4, (16,)).to(device)",
    "logits = model(x)",
    "loss = F.cross_entropy(logits, labels)",
    "metric(logits.detach(), labels)",
    setup="""
    from torchmetrics.classification import MulticlassAccuracy
    metric = MulticlassAccuracy(4, validate_args=False).to(device)
    """,
    result="metric.compute()",
)

GCN = """
from torch_geometric.nn import GCNConv

device = torch_xla.device()
conv = GCNConv(4, 2).to(device)
x, edges = torch.randn(12, 4).to(device), torch.randint(12, (2, 30)).to(device)
for step in range(8):
    result = conv(x + step, edges)
    torch_xla.sync()
"""
PREFETCHER = """
from PIL import Image
from timm.data import create_loader


class Pictures(torch.utils.data.Dataset):
    def __len__(self):
        return 16

    def __getitem__(self, index):
        return self.transform(Image.new("RGB", (20, 20))), 0


device = torch_xla.device()
options = {"is_training": True, "re_prob": 1.0, "num_workers": 1, "persistent_workers": False}
loader = create_loader(Pictures(), 16, 2, device=device, **options)
for images, _ in loader:
    result = images.to(device).sum()
    torch_xla.sync()
"""
GROWING_CACHE = GENERATE.replace(
    "result = model.generate(ids, max_new_tokens=8, do_sample=False)",
    DECODE.replace("StaticCache(config, max_cache_len=12)", "DynamicCache(config=config)"),
).replace("import LlamaConfig", "import DynamicCache, LlamaConfig")

CASES = [
    Case(
        "fixed-graph",
        GCN,
        "cpu-fallback",
        "cached-graph",
        {"GCNConv(4, 2)": "GCNConv(4, 2, cached=True)"},
        "another graph",
        "GCNConv(",
    ),
    Case(
        "prefetcher",
        PREFETCHER,
        "recompile",
        "no-prefetcher",
        {"**options)": "**options, use_prefetcher=False)"},
        "other random boxes",
        "create_loader(",
        remains=("input-wait",),
    ),
    Case(
        "growing-cache",
        GROWING_CACHE,
        "recompile",
        "static-cache",
        {"DynamicCache(config=config)": "StaticCache(config, max_cache_len=12)"},
    ),
    Case(
        "packed-sequences",
        forward_passes("Llama", "ForCausalLM", "intermediate_size=8", "ids, use_cache=False"),
        "host-sync",
        "mask-of-ones",
        EAGER | {"model(ids,": "model(ids, attention_mask=torch.ones_like(ids),"},
    ),
    Case(
        "optimizer-without-an-option",
        training(LOSS, setup="from timm.optim import AdamP\noptimizer = AdamP(model.parameters())"),
        "host-sync",
        "another-optimizer",
        {"= AdamP(": "= torch.optim.AdamW("},
        "changes the results",
        origin="= AdamP(",
    ),
    Case(
        "causal-mask",
        forward_passes("Llama", "ForCausalLM", "intermediate_size=8", MASKED),
        "host-sync",
        "eager-attention",
        EAGER,
        origin="LlamaConfig(",
    ),
    *(
        Case(
            f"encoder-mask-{attention}",
            forward_passes(
                "Bert",
                "ForMaskedLM",
                f'intermediate_size=8, attn_implementation="{attention}"',
                MASKED,
            ),
            "host-sync",
            "ready-encoder-mask",
            {"attention_mask=mask": f"attention_mask={READY_MASK}"},
        )
        for attention in ("sdpa", "eager")
    ),
    *(
        Case(
            f"encoder-mask-{family.lower()}",
            forward_passes(
                family, "ForConditionalGeneration", sizes, f"{MASKED}, decoder_input_ids=ids"
            ).replace(f"{SMALL}, ", "vocab_size=32, d_model=8, "),
            "host-sync",
            (READY_MASK, *eager),
            {
                "attention_mask=mask": f"attention_mask={READY_MASK}",
                "d_model=8": ", ".join(["d_model=8", *eager]),
            },
        )
        for family, sizes, eager in (
            ("T5", "d_kv=4, d_ff=8, num_layers=1, num_heads=2", ()),
            (
                "Bart",
                "encoder_layers=1, decoder_layers=1, encoder_ffn_dim=4, decoder_ffn_dim=4, "
                "encoder_attention_heads=1, decoder_attention_heads=1",
                ('attn_implementation="eager"',),
            ),
        )
    ),
    Case(
        "experts",
        forward_passes(
            "Mixtral",
            "ForCausalLM",
            "intermediate_size=8, num_key_value_heads=2, num_local_experts=2, "
            'num_experts_per_tok=1, experts_implementation="eager"',
            "ids",
        ),
        "cpu-fallback",
        "batched-experts",
        {'"eager"': '"batched_mm"'},
        origin="experts_implementation",
    ),
    Case(
        "generate",
        GENERATE,
        "recompile",
        "static-generate",
        {
            "(1, 4)).to(device)": "(1, 4))" + END_TOKEN,
            "do_sample=False": 'do_sample=False, cache_implementation="static"',
        },
    ),
    Case(
        "layerdrop",
        LAYERDROP,
        "recompile",
        "no-layerdrop",
        {"layerdrop=0.5": "layerdrop=0.0"},
        "changes the results",
        "layerdrop=0.5",
    ),
    Case(
        "layerdrop-by-a-flag",
        LAYERDROP_BY_A_FLAG,
        "recompile",
        "no-layerdrop",
        {"encoder_layerdrop=0.5": "encoder_layerdrop=0.0"},
        "changes the results",
        "encoder_layerdrop=0.5",
    ),
    Case(
        "trainer-logging",
        TRAINER.replace("logging_steps=100", "logging_steps=1"),
        "host-sync",
        "log-less-often",
        {"logging_steps=1": "logging_steps=100"},
        origin="logging_steps=1",
    ),
    Case(
        "trainer-predictions",
        TRAINER.replace(
            "trainer.train()", "predictions = trainer.predict(rows).predictions"
        ).replace("trainer.model.table.weight", "torch.tensor(np.vstack(predictions))"),
        "recompile",
        "predictions-in-a-list",
        {"report_to=[]": "report_to=[], eval_do_concat_batches=False"},
        "come as a list",
        origin="TrainingArguments(",
    ),
    Case(
        "library-collator",
        PADDED,
        "recompile",
        "pad-to-multiple",
        {'pad_token="pad")': 'pad_token="pad"), pad_to_multiple_of=32'},
        origin="DataCollatorWithPadding(",
    ),
    *(
        Case(
            f"{name.lower()}-timesteps",
            SAMPLER.format(name).replace(*NO_NOISE) if name == "PNDM" else SAMPLER.format(name),
            "host-sync",
            "timesteps-on-cpu",
            {", device=device": "", "(t / 1000)": "(t.to(device) / 1000)"},
            origin="set_timesteps",
        )
        for name in ("DDIM", "DDPM", "PNDM", "LCM")
    ),
    Case(
        "before-the-upload",
        CUTMIX,
        "recompile",
        "before-upload",
        {
            "16).to(device), torch.randint(4, (4,)).to(device)": "16), torch.randint(4, (4,))",
            "mixup(images, labels)": "(one.to(device) for one in mixup(images, labels))",
        },
    ),
    Case(
        "patch-that-a-transform-uploads",
        ERASING,
        "recompile",
        "transform-on-cpu",
        {"erase(images.to(device))": "erase(images).to(device)"},
    ),
    Case(
        "module-inside-a-wrapper",
        WRAPPED,
        "cpu-fallback",
        "dividing-pool",
        {"AdaptiveMaxPool2d(3)": "AdaptiveMaxPool2d(4)"},
        "changes the results",
        origin="AdaptiveMaxPool2d(3)",
    ),
    Case(
        "loss-of-the-model",
        MASKED_PATCHES,
        "recompile",
        "own-loss",
        {
            "labels[masked].to(device)": "labels.to(device)",
            "result = model(images, bool_masked_pos=mask, labels=labels).loss": "logits = model("
            "images, bool_masked_pos=mask).logits\n    each = F.cross_entropy(logits.mT, labels, "
            'reduction="none")\n    result = (each * mask).sum() / mask.sum()',
        },
    ),
    Case(
        "nan-strategy",
        training(
            LOSS,
            "metric.update(loss.detach())",
            setup="from torchmetrics import MeanMetric\nmetric = MeanMetric().to(device)",
            result="metric.compute()",
        ),
        "host-sync",
        "no-nan-check",
        {"MeanMetric()": 'MeanMetric(nan_strategy="disable")'},
        "a NaN is no longer left out",
        origin="MeanMetric()",
    ),
    Case(
        "metric-after-the-step",
        ACCURACY,
        "cpu-fallback",
        "metric-on-cpu",
        {
            "False).to(device)": "False)\nimport torch_xla.core.xla_model as xm",
            "metric(logits.detach(), labels)": "xm.add_step_closure("
            "lambda *two: metric.update(*(one.cpu() for one in two)), [logits.detach(), labels])",
        },
    ),
    Case(
        "metric-function",
        training(
            "labels = torch.randint(4, (16,)).to(device)",
            "logits = model(x)",
            "loss = F.cross_entropy(logits, labels)",
            "seen.append(multiclass_accuracy(logits.detach(), labels, 4))",
            setup="from torchmetrics.functional.classification import multiclass_accuracy\n"
            "import torch_xla.core.xla_model as xm\nseen = []",
            result="seen",
        ),
        "cpu-fallback",
        "metric-after-step",
        {
            "seen.append(multiclass_accuracy(logits.detach(), labels, 4))": "xm.add_step_closure("
            "lambda a, b: seen.append(multiclass_accuracy(a.cpu(), b.cpu(), 4)), "
            "[logits.detach(), labels])"
        },
    ),
    Case(
        "nms",
        NMS,
        "cpu-fallback",
        "nms-on-cpu",
        {
            "kept = boxes[nms(boxes, out[:, 4], 0.4)]": "scores, best = torch.topk(out[:, 4], 8)\n"
            "    boxes = boxes[best]",
            "sync()": "sync()\n    kept = boxes.cpu()[nms(boxes.cpu(), scores.cpu(), 0.4)]",
        },
        "changes the results",
    ),
    Case(
        "lightning-log",
        LIGHTNING,
        "host-sync",
        "log-each-epoch",
        {"prog_bar=True": "prog_bar=True, on_step=False, on_epoch=True"},
        origin="self.log(",
    ),
]

test_advice_cures = applied(CASES)
