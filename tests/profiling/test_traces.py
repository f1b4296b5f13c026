import gzip
import json

import pytest
from support import DATA
from traces import DECODE, MATMUL, XQA, events, kernel, mark, write

from attnsweep.base.errors import UserError
from attnsweep.profiling.kernel_names import category_of, short_name
from attnsweep.profiling.phases import phases
from attnsweep.profiling.trace_file import MOST_TRACE_BYTES, is_trace
from attnsweep.profiling.trace_steps import read_profile

NCCL = "ncclDevKernel_AllReduce_Sum_bf16_RING_LL(ncclDevKernelArgsStorage<4096ul>)"


def decode_us(path):
    return {category: us for category, us in phases(read_profile(path))["decode"].us.items() if us}


@pytest.mark.parametrize(
    ("backend", "phase", "expected"),
    [
        ("flash_attn", "decode", (7411, 1341, 5483, 64)),
        ("flashinfer", "decode", (7034, 960, 5479, 56)),
        ("flash_attn", "mixed", (39875, 2642, 19870, 14972)),
        ("flashinfer", "mixed", (43828, 2097, 19967, 19326)),
    ],
)
def test_an_h100s_steps_are_split_with_no_kernel_unknown(backend, phase, expected):
    step = phases(read_profile(DATA / "traces" / f"{backend}-fp8.trace.json.gz"))[phase]
    found = (step.length_us, step.us["attention"], step.us["matmul"], step.us["idle"])
    assert found == pytest.approx(expected, rel=0.002, abs=1)
    assert step.us["unknown"] == step.us["drafting"] == 0


@pytest.mark.parametrize(
    ("name", "category"),
    [
        ("void vllm::reshape_and_cache_flash_kernel<__nv_bfloat16>(int)", "other"),
        ("triton_poi_fused_unified_attention_with_output_view_3", "other"),
        ("triton_red_fused_all_reduce_rms_norm_0", "other"),
        ("triton_tem_fused_mm_0", "matmul"),
        ("void flash::flash_fwd_splitkv_kernel<Flash_fwd_kernel_traits<128>>(Params)", "attention"),
        ("void flashinfer::BatchDecodeWithPagedKVCacheKernel<0>(Params)", "attention"),
        ("fmhaSm100fKernel_QkvE4m3OBfloat16H128PagedKvCausalP64VarSeqQ8Kv128SwapsAbForGen", "attention"),
        ("kernel_unified_attention", "attention"),
        (
            "void cutlass::device_kernel<vllm::enable_sm90_or_later<cutlass::gemm::kernel::Gemm<int>>>()",
            "matmul",
        ),
        (
            "void cutlass::device_kernel<cutlass::gemm::kernel::Gemm<cutlass::gemm::GroupProblemShape<>>>()",
            "moe",
        ),
        ("void marlin::Marlin<half>(int4 const*)", "matmul"),
        ("void marlin_moe_wna16::Marlin<half>(int4 const*)", "moe"),
        ("void vllm::moe::topkGating<8, 128>(float const*)", "moe"),
        ("void flashinfer::sampling::TopKTopPSamplingFromProbKernel<1024u>(float*)", "sampling"),
        ("void at::native::reduce_kernel<512, 1, at::native::ArgMaxOps<float>>(int)", "sampling"),
        ("void vllm::cross_device_reduce_1stage<half, 2>(vllm::RankData*)", "communication"),
        ("void at::native::(anonymous namespace)::CatArrayBatchedCopy<int>(int*)", "other"),
        ("my_own_kernel(AttentionParams, GemmParams)", "unknown"),
    ],
)
def test_a_kernel_is_known_by_its_own_name(name, category):
    assert category_of(name) == category


def test_overlap_counts_once_and_communication_only_where_it_shows(tmp_path):
    work = [kernel(NCCL, 0, 100), kernel(MATMUL, 10, 40), kernel(XQA, 30, 40), kernel("odd", 120, 5)]
    found = decode_us(write(tmp_path / "t.json", [mark(0), *work]))
    assert found == {"matmul": 40, "attention": 20, "communication": 40, "idle": 20, "unknown": 5}


def test_a_step_that_spans_two_streams_is_one_step(tmp_path):
    marks = [mark(0, 90, number=1), mark(20, 1, number=2), mark(100, 90, number=2)]
    (rank,) = read_profile(write(tmp_path / "t.json", [*marks, kernel(XQA, 0, 100), kernel(XQA, 100, 100)]))
    assert [step.us for step in rank.steps] == [{"attention": 100}] * 2


def test_a_drafters_kernels_are_told_from_the_targets_of_the_same_name(tmp_path):
    drafted = write(tmp_path / "a.json", events([(0, [*DECODE, (MATMUL, 700), (XQA, 200)])] * 3))
    copied = write(tmp_path / "b.json", events([(0, [*DECODE, ("Memcpy DtoH", 5)])] * 3))
    target = {"matmul": 5000, "attention": 1000, "sampling": 100}
    assert decode_us(drafted) == target | {"other": 10, "drafting": 900}
    assert decode_us(copied) == target | {"other": 15}


def test_a_prompt_that_the_trace_cuts_in_two_is_left_out(tmp_path):
    first, second, decode = (8000, [(XQA, 100)]), (8000, [(XQA, 300)]), (0, DECODE)
    path = write(tmp_path / "t.json", events([second, decode, first, second, decode]))
    assert phases(read_profile(path))["mixed"].us["attention"] == 200


def test_ranks_are_averaged_whether_in_a_folder_or_in_one_file(tmp_path):
    ranks = [events([(0, [(XQA, us), (NCCL, 400 - us)])] * 2, gpu) for gpu, us in enumerate((100, 300))]
    (folder := tmp_path / "traces").mkdir()
    write(folder / "rank0.pt.trace.json.gz", ranks[0])
    write(folder / "rank1.pt.trace.json", ranks[1])
    write(folder / "host.async_llm.pt.trace.json.gz", [{"cat": "cpu_op", "name": "aten::add"}])
    both = write(tmp_path / "both.json", ranks[0] + ranks[1])
    assert decode_us(folder) == decode_us(both) == {"attention": 200, "communication": 200}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_trace_saved_again_as_a_bare_list_reads_the_same(tmp_path, encoding):
    (path := tmp_path / "saved").write_text(json.dumps(events([(0, DECODE)]), indent=2), encoding=encoding)
    assert is_trace(path)
    assert decode_us(path)["attention"] == 1000


def test_a_log_in_json_is_no_trace(tmp_path):
    (path := tmp_path / "docker.json").write_text('{"log": "INFO vLLM API server\\n", "stream": "stdout"}\n')
    assert not is_trace(path)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'{"traceEvents": [{"ph": "X"', "not a whole trace"),
        (gzip.compress(b'{"traceEvents": []}', mtime=0)[:-9], "cut short"),
        (b'{"traceEvents": [{"cat": "kernel", "ts": "soon"}]}', r"not a whole trace.*\$\.ts"),
        (b'{"traceEvents": []}', "no GPU kernel"),
        (json.dumps([kernel(XQA, 0, 1)]).encode(), "no step of an engine"),
    ],
)
def test_a_trace_of_no_use_is_refused_with_the_cause(tmp_path, content, cause):
    (path := tmp_path / "t.json.gz").write_bytes(content)
    assert is_trace(path)
    with pytest.raises(UserError, match=f"t.json.gz: .*{cause}"):
        read_profile(path)


@pytest.mark.parametrize("packed", [False, True])
def test_a_trace_past_the_limit_is_refused_unread(tmp_path, packed):
    with (path := tmp_path / "t.json").open("wb") as file:
        file.write(b"\x1f\x8b" if packed else b"{")
        file.seek(1 << 22 if packed else MOST_TRACE_BYTES)
        file.write((MOST_TRACE_BYTES + 1).to_bytes(4, "little"))
    with pytest.raises(UserError, match="larger than 2 GiB unpacked"):
        read_profile(path)


def test_flash_attention_4s_kernel_has_one_short_name_at_every_shape():
    name = "kernel_cutlass_kernel_vllmvllm_flash_attncuteflash_fwd_sm90FlashAttentionForwardSm90_object_at__"
    assert {short_name(name + shape) for shape in ("tensor000o41_0", "tensor0000o11_None_0")} == {
        "FlashAttentionForwardSm90"
    }
    assert category_of(name) == "attention"


@pytest.mark.parametrize("kept", [0, 5])
def test_steps_that_lack_their_marks_on_the_gpu_are_found_by_the_hosts(tmp_path, kept):
    real = DATA / "traces" / "flashinfer-fp8.trace.json.gz"
    every = json.loads(gzip.decompress(real.read_bytes()))["traceEvents"]
    on_gpu = [event for event in every if event.get("cat") == "gpu_user_annotation"]
    others = [event for event in every if event.get("cat") != "gpu_user_annotation"]
    (found,), (right,) = read_profile(write(tmp_path / "t.json", others + on_gpu[:kept])), read_profile(real)
    assert [step.phase for step in found.steps] == [step.phase for step in right.steps]
    for step, same in zip(found.steps, right.steps, strict=True):
        assert step.us == pytest.approx(same.us, abs=1)


def test_a_kernel_belongs_to_the_step_that_launched_it_however_far_the_host_runs_ahead(tmp_path):
    trace = []
    for number, attention_us in enumerate((100, 200, 300), 1):
        tie = {"args": {"correlation": number}}
        trace += [
            mark(10 * number, 5, gpu=900) | {"cat": "user_annotation"},
            kernel("hipGraphLaunch", 10 * number + 1, 1, gpu=900) | {"cat": "cuda_runtime"} | tie,
            kernel(XQA, 1000 * number, attention_us) | tie,
        ]
    (rank,) = read_profile(write(tmp_path / "t.json", trace))
    assert [step.us["attention"] for step in rank.steps] == [100, 200, 300]
