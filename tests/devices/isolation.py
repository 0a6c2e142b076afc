"""Installs the stand-in, in a process that ends with the test."""

import functools
import multiprocessing
import traceback

import pytest
import torch

from tests.devices import autocast, pinning, tensors, trainers


def install(mac):
    """For good: torch has no way to remove a back end."""
    tensors.register(float64=not mac)
    pinning.register()
    autocast.register()
    trainers.register(mac)


def _isolated(test, mac):
    def child(answer, arguments, options):
        try:
            # The parent's thread pool did not come along.
            torch.set_num_threads(1)
            install(mac)
            test(*arguments, **options)
        except BaseException:
            answer.send(traceback.format_exc())
        else:
            answer.send(None)

    @functools.wraps(test)
    def parent(*arguments, **options):
        context = multiprocessing.get_context("fork")
        reader, writer = context.Pipe(duplex=False)
        process = context.Process(target=child, args=(writer, arguments, options))
        process.start()
        writer.close()
        try:
            failure = reader.recv()
            process.join()
        except EOFError:
            process.join()
            failure = f"the test's process died with code {process.exitcode}"
        finally:
            process.kill()
        if failure:
            pytest.fail(failure, pytrace=False)

    return parent


on_gpu, on_mac = functools.partial(_isolated, mac=False), functools.partial(_isolated, mac=True)
