import pytest

from bench.runner import machine

X86_CPU_INFO = """processor\t: 0
cpu family\t: 25
model\t\t: 1
model name\t: AMD EPYC 7763 64-Core Processor
flags\t\t: fpu sse2 avx2
"""


def format_arm_cpu_info(*parts, implementer="0x41", features="fp asimd"):
    return "\n".join(
        f"processor\t: {index}\nBogoMIPS\t: 50.00\nFeatures\t: {features}\n"
        f"CPU implementer\t: {implementer}\nCPU architecture: 8\nCPU variant\t: 0x3\n"
        f"CPU part\t: {part}\nCPU revision\t: 1\n"
        for index, part in enumerate(parts)
    )


@pytest.fixture
def get_processor_name(tmp_path, monkeypatch):
    """A function from the content of `/proc/cpuinfo` to the processor's name."""
    monkeypatch.setattr(machine, "CPU_INFO_PATH", tmp_path / "cpuinfo")

    def get_name(cpu_info):
        (tmp_path / "cpuinfo").write_text(cpu_info)
        machine._read_cpu_info.cache_clear()
        return machine.get_processor_name()

    yield get_name
    machine._read_cpu_info.cache_clear()


def test_x86_name_matches_released_format(get_processor_name):
    expected_name = "AMD EPYC 7763 64-Core Processor (family 25.1, avx2)"
    assert get_processor_name(X86_CPU_INFO) == expected_name


def test_arm_names_differ_by_core_type_but_not_by_core_count(get_processor_name):
    cpu_infos = [
        format_arm_cpu_info("0xd0c", features="fp asimd asimddp"),
        format_arm_cpu_info("0xd0c"),
        format_arm_cpu_info("0xd08"),
        format_arm_cpu_info("0xd08", implementer="0x48"),
        # Heterogeneous processors whose first cores are of the same type.
        format_arm_cpu_info("0xd05", "0xd0b"),
        format_arm_cpu_info("0xd05", "0xd41"),
    ]
    names = list(map(get_processor_name, cpu_infos))
    assert len(set(names)) == len(cpu_infos)
    assert names[0] == "ARM 0x41:0xd0c (asimddp)"
    assert get_processor_name(format_arm_cpu_info(*["0xd08"] * 4)) == names[2]
