"""Adds to a report what was measured, whether or not anything is wrong with it."""

import dataclasses

from xlalog.analysis import device_time, time
from xlalog.analysis.context import Context
from xlalog.analysis.findings.sharding.summary import spmd
from xlalog.analysis.memory import peak_memory
from xlalog.analysis.results.curves import values
from xlalog.model.report import Report


def with_measurements(report: Report, context: Context) -> Report:
    return dataclasses.replace(
        report,
        time=time.measure(context, list(report.findings)),
        run_time=time.run_time(context),
        device_time=device_time.device_time(context),
        warnings=(*report.warnings, *device_time.warnings(context)),
        spmd=spmd(context),
        values=values(context.run),
        peak_memory=peak_memory(context),
    )
