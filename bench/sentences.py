"""Write real sentence vectors: WordNet's 117,659 definitions, encoded by all-MiniLM-L6-v2.

The file has X, shuffled float32 vectors of unit length, and y, each definition's lexicographer
file. WordNet is Princeton University's; Debian packages it as `wordnet-base`. The model comes from
the Hugging Face Hub. Name the file glosses.npz, and pass its directory to a benchmark as --data.
"""

import argparse
from collections import defaultdict
from itertools import batched
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from onnxruntime import InferenceSession
from tokenizers import Tokenizer
from tqdm import tqdm

_MODEL = "Xenova/all-MiniLM-L6-v2"
_N_FEATURES = 384
_BATCH_SIZE = 256
_PARTS_OF_SPEECH = "adj", "adv", "noun", "verb"


def read_synsets(wordnet_directory):
    """Return each synset's definition and lexicographer file number; see wndb(5)."""
    definitions = []
    categories = []
    for part in _PARTS_OF_SPEECH:
        with (wordnet_directory / f"data.{part}").open() as file:
            for record in file:
                if record[0].isdigit():  # the license lines are indented
                    header, _, gloss = record.partition(" | ")
                    definitions.append(gloss.partition('; "')[0].strip())  # without examples
                    categories.append(int(header.split(" ", 2)[1]))
    return definitions, np.array(categories)


def encode_sentences(sentences):
    """Return the normalized mean of each sentence's token vectors."""
    tokenizer = Tokenizer.from_file(hf_hub_download(_MODEL, "tokenizer.json"))
    tokenizer.padding = None
    tokens = [encoding.ids for encoding in tokenizer.compile().encode_batch(sentences)]
    # Sentences of one length share a batch, so no padding is computed or masked.
    indices_by_length = defaultdict(list)
    for index, ids in enumerate(tokens):
        indices_by_length[len(ids)].append(index)
    batches = [
        list(batch)
        for indices in indices_by_length.values()
        for batch in batched(indices, _BATCH_SIZE, strict=False)
    ]
    session = InferenceSession(hf_hub_download(_MODEL, "onnx/model.onnx"))
    X = np.empty((len(sentences), _N_FEATURES), np.float32)
    for batch in tqdm(batches, disable=None):
        ids = np.array([tokens[index] for index in batch], np.int64)
        feed = {
            "input_ids": ids,
            "attention_mask": np.ones_like(ids),
            "token_type_ids": np.zeros_like(ids),
        }
        X[batch] = session.run(["last_hidden_state"], feed)[0].mean(axis=1)
    return X / np.linalg.norm(X, axis=1, keepdims=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path, help="the .npz file; kept if it exists")
    parser.add_argument("--wordnet", type=Path, default=Path("/usr/share/wordnet"))
    parser.add_argument("--max-samples", type=int)
    arguments = parser.parse_args()
    if arguments.path.exists():
        print(f"{arguments.path} exists. Delete it to encode again.")
        return
    arguments.path.parent.mkdir(parents=True, exist_ok=True)
    definitions, categories = read_synsets(arguments.wordnet)
    indices = np.random.default_rng(0).permutation(len(definitions))[: arguments.max_samples]
    X = encode_sentences([definitions[index] for index in indices])
    np.savez(arguments.path, X=X, y=categories[indices])


if __name__ == "__main__":
    main()
