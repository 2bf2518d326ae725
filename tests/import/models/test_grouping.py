"""A token's logits have the same bits however its sequence is cut, mixed with others or shared among threads."""

import numpy as np
import pytest

from bench.abi import PAGE_POSITIONS, Model, Session
from support import small_models as small

# The longest reaches the second of attention's long segments.
LENGTHS = (1100, 300, 131, 66, 5)
PAGES = -(-max(LENGTHS) // PAGE_POSITIONS)
PIECES = (1, 1, 1, 2, 3, 4, 5, 8, 16, 17, 63, 150)


def run(session, **inputs):
    for name, array in inputs.items():
        session.set_input(name, np.asarray(array, np.int64))
    return session.run().copy()


def in_one_run(session, tokens):
    session.truncate_state(0)
    return run(session, tokens=tokens, logits_at=range(len(tokens)))


def check_random_pieces(session, random, tokens, expected, is_recurrent):
    """Now and then it goes back, as a prompt does that starts with a cached prefix."""
    position = 0
    while position < len(tokens):
        if is_recurrent:
            position = session.find_prefix(position)
        piece = tokens[position : position + random.choice(PIECES)]
        wanted = random.permutation(len(piece))[: random.integers(1, len(piece) + 1)]
        session.truncate_state(position)
        np.testing.assert_array_equal(run(session, tokens=piece, logits_at=wanted), expected[position + wanted])
        if is_recurrent:
            session.checkpoint_state()
        position += len(piece) if random.random() < 0.8 else random.integers(len(piece) + 1)


def check_random_batches(session, random, sequences, expected, is_recurrent):
    session.select_entry("batch")
    session.reserve_pages(len(sequences) * PAGES)
    block_table = random.permutation(len(sequences) * PAGES).reshape(-1, PAGES)
    slots = {"slots": random.permutation(len(sequences))} if is_recurrent else {}
    if is_recurrent:
        session.reserve_slots(len(sequences))
    done = np.zeros(len(sequences), int)
    while (done < LENGTHS).any():
        counts = random.choice(PIECES, len(sequences)) * (random.random(len(sequences)) < 0.7)
        ends = np.minimum(done + counts, LENGTHS)
        rows = [(number, position) for number, end in enumerate(ends) for position in range(done[number], end)]
        done = ends
        if rows:
            numbers, positions = zip(*rows, strict=True)
            tokens = [sequences[number][position] for number, position in rows]
            logits = run(
                session,
                tokens=tokens,
                logits_at=range(len(rows)),
                positions=positions,
                sequences=numbers,
                block_table=block_table,
                **slots,
            )
            np.testing.assert_array_equal(logits, [expected[number][position] for number, position in rows])


# Between them: f32, words and bytes; one and several queries for each head of keys; windows, soft caps and ALiBi;
# experts, shared caches and recurrent layers.
@pytest.mark.parametrize(
    ("name", "dtype", "options"),
    [
        ("llama", np.float32, []),
        ("gemma2", np.float16, []),
        ("qwen3", np.float32, ["--quantize=q4_0"]),
        ("bloom", np.float32, ["--quantize=q8_0", "--exact"]),
        ("gpt_oss", np.float32, ["--quantize=q4_0"]),
        ("gemma4-shared", np.float16, []),
        ("qwen3_5_moe_text", np.float32, ["--quantize=q8_0"]),
    ],
)
def test_logits_do_not_depend_on_how_tokens_are_grouped(planish, name, dtype, options):
    config, weights, _ = small.recorded(name)
    small.write_folder(planish.folder / "model", config, {key: each.astype(dtype) for key, each in weights.items()})
    library = name.replace("-", "_") + ".so"
    planish("compile", "model", f"--context={max(LENGTHS)}", *options, "-o", library)
    random = np.random.default_rng(0)
    sequences = [random.integers(3, small.VOCABULARY, length) for length in LENGTHS]
    model = Model(planish.folder / library)
    alone = Session(model, 1)
    expected = [in_one_run(alone, tokens) for tokens in sequences]
    assert all(np.isfinite(each).all() for each in expected)
    is_recurrent = "linear_num_key_heads" in config
    for threads in 1, 3:
        session = Session(model, threads)
        check_random_pieces(session, random, sequences[0], expected[0], is_recurrent)
        session.truncate_state(0)
        check_random_batches(session, random, sequences, expected, is_recurrent)
        session.close()
    alone.close()
    model.close()
