"""Weights that a model's file holds in another form than its graph: in nodes, in narrow types, or in parts."""

import gguf
import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import planish as pl
from support.nets import Net, assert_close, f32, run_onnxruntime


def with_constant(path, seed, form):
    """Returns the feeds, and the value of the node 'c'."""
    net = Net(seed=seed)
    value = net.random(16)
    attribute = {"value": numpy_helper.from_array(value), "value_floats": value.tolist()}[form]
    product = net.op("MatMul", net.input(4, 16), net.random(16, 16))
    net.save(path, net.op("Add", product, net.op("Constant", outputs=["c"], **{form: attribute})))
    return net.feeds, value


@pytest.mark.parametrize("form", ["value", "value_floats"])
def test_constant_nodes_are_taken_or_asked_for(form, tmp_path):
    old, new, bare, packed = (tmp_path / name for name in ("old.onnx", "new.onnx", "bare.so", "new.params"))
    feeds, own = with_constant(old, 1, form)
    _, other = with_constant(new, 2, form)
    expected, whole = run_onnxruntime(new, feeds), pl.load(new)
    assert sorted(whole) == ["c", "w0"]
    weights = {"w0": whole["w0"]}
    assert_close(pl.compile(old, weights=whole).run(feeds), expected)
    model = pl.compile(old)
    with pytest.raises(pl.Error, match="'c' differs"):
        model.load_params(whole)
    model.export(bare, params=tmp_path / "old.params")
    for given in new, weights | {"c": other}:
        assert_close(pl.compile(old, weights=given).run(feeds), expected)
    pl.pack(old, bare, packed, weights=new)
    assert_close(pl.load_module(bare, params=packed).run(feeds), expected)
    for call in lambda: pl.load_module(bare, params=weights), lambda: pl.pack(weights, bare, packed):
        with pytest.raises(pl.Error, match="'c' in a Constant node"):
            call()
    with pytest.raises(pl.Error, match="'c' differs"):
        pl.load_module(bare, params=weights | {"c": other})

    for module in model, pl.load_module(bare):
        module.load_params(packed)
        module.load_params(weights)
        assert_close(module.run(feeds), expected)
        module.load_params(pl.load(old) | {"c": own})
        assert_close(module.run(feeds), run_onnxruntime(old, feeds))


def test_a_weight_of_a_function_that_is_called_twice_is_one_weight(tmp_path):
    net = Net()
    sides = [net.body(), net.body()]
    then, otherwise = (side.returning(side.op("Mul", "x", net.random(12))) for side in sides)
    node = helper.make_node("If", ["flag"], ["y"], "choose", then_branch=then, else_branch=otherwise)
    flag = net.input(values=np.array(True))
    y = net.op("Scale", net.op("Scale", net.input(12, name="data"), flag, domain="own"), flag, domain="own")
    proto = net.model()
    proto.graph.output.append(helper.make_tensor_value_info(y, TensorProto.FLOAT, [12]))
    proto.functions.append(helper.make_function("own", "Scale", ["x", "flag"], ["y"], [node], proto.opset_import[:1]))
    (tmp_path / "m.onnx").write_bytes(proto.SerializeToString())
    model, weights = pl.compile(tmp_path / "m.onnx"), pl.load(tmp_path / "m.onnx")
    assert model.get_params().keys() == weights.keys()
    factors = net.random(12)
    model.load_params(dict.fromkeys(weights, factors))
    assert_close(model.run(net.feeds), {y: net.feeds["data"] * factors**2})


@pytest.mark.parametrize(
    ("kind", "dtype", "held", "wrong", "words"),
    [
        ("INT4", "i1", [-8, 7], -9, "int4, so expected -8 to 7, got -9"),
        ("UINT4", "u1", [0, 15], 16, "uint4, so expected 0 to 15, got 16"),
        ("INT2", "i1", [-2, 1], 2, "int2, so expected -2 to 1, got 2"),
        ("UINT2", "u1", [0, 3], 4, "uint2, so expected 0 to 3, got 4"),
        ("FLOAT8E4M3FN", "f4", [-448, 0.875], 17, "f8e4m3, which does not hold 17"),
        ("FLOAT4E2M1", "f4", [-6, 0.5], 8, "f4e2m1, which does not hold 8"),
    ],
)
def test_a_narrow_type_takes_only_what_it_holds(kind, dtype, held, wrong, words, tmp_path):
    net, path = Net(opset=25), tmp_path / "m.onnx"
    old, new = (net.rng.choice(held, (64, 32)).astype(dtype) for _ in range(2))
    stored = old.astype(helper.tensor_dtype_to_np_dtype(getattr(TensorProto, kind)))
    matrix = net.op("DequantizeLinear", stored, np.full((2, 32), 0.5, "f4"), axis=0, block_size=32)
    y = net.op("MatMul", net.input(8, 64, name="x"), matrix)
    net.save(path, y)
    model = pl.compile(path, optimize="size")
    model.export(tmp_path / "m.so")
    library, own = pl.load_module(tmp_path / "m.so"), model.get_params()
    for weights, values in (own | {"w0": new}, new), (pl.load(path), old), (own, old):
        model.load_params(weights)
        library.load_params(weights)
        for module in model, library, pl.compile(path, weights=weights, optimize="size"):
            assert_close(module.run(net.feeds), {y: net.feeds["x"] @ f32(values) / 2})
    new[-1, -1] = wrong
    for call in model.load_params, library.load_params, lambda weights: pl.compile(path, weights=weights):
        with pytest.raises(pl.Error, match=words):
            call(own | {"w0": new})


@pytest.mark.parametrize("is_fused", [False, True])
def test_stacked_projections_are_never_half_replaced(is_fused, tmp_path):
    net, path = Net(), tmp_path / "m.gguf"
    shapes = {"attn_qkv": (96, 32)} if is_fused else dict.fromkeys(["attn_q", "attn_k", "attn_v"], (32, 32))
    projections = [f"blk.0.{name}.weight" for name in shapes]
    shapes |= dict.fromkeys(["attn_output", "ffn_gate", "ffn_up", "ffn_down"], (32, 32))
    shapes |= dict.fromkeys(["attn_norm", "ffn_norm"], (32,))
    shapes = {f"blk.0.{name}": shape for name, shape in shapes.items()} | {"token_embd": (16, 32), "output_norm": (32,)}
    tensors = {f"{name}.weight": net.random(*shape, scale=0.3) for name, shape in shapes.items()}
    rope = {"rope_freqs.weight": f32(np.arange(1, 9))}
    writer = gguf.GGUFWriter(path, "llama")
    sizes = {"block_count": 1, "context_length": 8, "embedding_length": 32, "feed_forward_length": 32, "head_count": 2}
    for key, size in sizes.items():
        getattr(writer, f"add_{key}")(size)
    writer.add_layer_norm_rms_eps(1e-5)
    for name, values in (tensors | rope).items():
        writer.add_tensor(name, values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()

    feeds, joined = {"tokens": np.array([1, 5, 9]), "logits_at": np.array([2])}, "blk.0.attn_q+attn_k+attn_v.weight"
    model = pl.compile(path, optimize="size")
    params = model.get_params()
    for name in projections:
        with pytest.raises(pl.Error, match=r"given both.*attn_q\+attn_k\+attn_v"):
            pl.compile(path, weights=params | {name: tensors[name]})
        with pytest.raises(pl.Error, match=r"joined.*attn_q\+attn_k\+attn_v"):
            model.load_params({name: tensors[name]})
    model.load_params(rope)
    with pytest.raises(pl.Error, match="constant that the code was compiled for"):
        model.load_params({name: values * 2 for name, values in rope.items()})

    # Zero values and a zero output projection both take attention out of the model.
    params[joined][64:] = 0
    tensors[projections[-1]][-32:] = 0
    model.load_params({"blk.0.attn_output.weight": np.zeros((32, 32), "f4")})
    expected = model.run(feeds)
    model.load_params(params)
    assert_close(model.run(feeds), expected)
    changed = pl.compile(path, weights={projections[-1]: tensors[projections[-1]]}, optimize="size")
    assert_close(changed.run(feeds), expected)
