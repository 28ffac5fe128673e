"""Words that can be a user's or a host's name, and that logs and programs also need."""

_IMPERSONAL = """
    admin administrator app args base batch bin box build cache call ci client cloud cluster code
    colab command compile compute config console container content core cpu cuda data dataset debian
    debug default demo desktop dev developer device docker ec2-user env error eval false file format
    forward gpu graph graphs guest head hlo home host index info input job jovyan jupyter kaggle key
    lab laptop layer lib line linux loader local localhost log login logs loss machine main manager
    master metrics ml model module name node nobody none notebook null op operator opt optimizer os
    output pod project public python pytorch rank root run runner sagemaker sandbox script self
    server service shape shared source src state status step str sync sys system task tensor test
    tester tmp torch torch_xla tpu train trainer training true ubuntu unknown user username users
    usr value var venv version vm vscode warning work worker workspace xla xlalog
"""

_ALSO_CODE = """
    abs ada adam add albert all and any aten bart bert bf16 bias bloom broadcast clip constant conv
    convert copy cos dim div dot exp f16 f32 f64 falcon for func fusion gather gemma int len llama
    map mark max mean min mul neg new norm not out pad parameter pow pred prim ray reduce reshape
    return roberta s32 s64 scope select set sign sin size slice sort sub sum tan the transpose tuple
    type u32 u64 val view will
"""

IMPERSONAL = frozenset(_IMPERSONAL.split())
"""Names that identify nobody."""

ALSO_CODE = frozenset(_ALSO_CODE.split())
"""Names that may identify somebody, and are also operations, types, models or packages."""
