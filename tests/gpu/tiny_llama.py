"""Trains a four-layer Llama on Python's standard library, for a host that has no real weights.

Usage: tiny_llama.py FOLDER [STEPS]. It writes FOLDER/healthy, and FOLDER/bad-scales: the same weights in FP8,
with KV-cache scales that are a thousand times too small.
"""

import json
import shutil
import sys
import sysconfig
from pathlib import Path

import safetensors.torch
import tokenizers
import torch
import transformers

VOCABULARY, LENGTH, FP8_MAX = 8192, 1024, 448.0


def train(folder, steps):
    library = Path(sysconfig.get_path("stdlib"))
    paths = [
        path
        for pattern in ("*.py", "*/*.py")
        for path in sorted(library.glob(pattern))
        if "test" not in path.parts
    ]
    texts = [path.read_text(errors="replace") for path in paths if "site-packages" not in path.parts]
    bpe = tokenizers.ByteLevelBPETokenizer()
    bpe.train_from_iterator(texts, VOCABULARY, special_tokens=["<eos>"], show_progress=False)
    device, batch = ("cuda", 32) if torch.cuda.is_available() else ("cpu", 1)
    tokens = torch.tensor(
        [token for encoding in bpe.encode_batch(texts) for token in encoding.ids], device=device
    )

    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=VOCABULARY,
        hidden_size=512,
        intermediate_size=1536,
        num_hidden_layers=4,
        num_attention_heads=4,
        num_key_value_heads=1,
        max_position_embeddings=4096,
        bos_token_id=0,
        eos_token_id=0,
    )
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager").to(device)
    optimiser = torch.optim.AdamW(model.parameters(), 1e-3, weight_decay=0.1, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 1.5e-3, total_steps=steps, pct_start=0.1)
    for _ in range(steps):
        starts = torch.randint(len(tokens) - LENGTH, (batch, 1), device=device)
        ids = tokens[starts + torch.arange(LENGTH, device=device)]
        with torch.autocast(device, torch.bfloat16):
            loss = model(input_ids=ids, labels=ids).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimiser.step()
        optimiser.zero_grad()
        schedule.step()
    print(f"training loss {loss.item():.2f}")
    model.to(torch.bfloat16).save_pretrained(folder)
    bpe.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(
        json.dumps({"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "<eos>"})
    )


def damage(healthy, folder):
    shutil.copytree(healthy, folder)
    weights = safetensors.torch.load_file(healthy / "model.safetensors")
    for name in [name for name in weights if name.endswith("_proj.weight")]:
        scale = weights[name].float().abs().max() / FP8_MAX
        weights[name] = (weights[name].float() / scale).clamp(-FP8_MAX, FP8_MAX).to(torch.float8_e4m3fn)
        weights[f"{name}_scale"] = scale
        if name.endswith(("k_proj.weight", "v_proj.weight")):
            weights[name.replace("_proj.weight", "_scale")] = torch.tensor(0.001)
    safetensors.torch.save_file(weights, folder / "model.safetensors", metadata={"format": "pt"})
    config = json.loads((folder / "config.json").read_text())
    config["quantization_config"] = {
        "quant_method": "fp8",
        "activation_scheme": "dynamic",
        "ignored_layers": ["lm_head"],
    }
    (folder / "config.json").write_text(json.dumps(config))


if __name__ == "__main__":
    out = Path(sys.argv[1])
    train(out / "healthy", int(sys.argv[2]) if sys.argv[2:] else 600)
    damage(out / "healthy", out / "bad-scales")
