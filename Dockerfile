# Any Debian image with Python 3.11 or newer, pip and venv.
ARG BASE=python:3.13-slim
FROM ${BASE}

# Wheels only, so that neither amd64 nor arm64 needs a compiler. The lock is complete, so pip resolves nothing.
# no_debug_ranges saves memory, and costs only the ^^^ markers in a traceback.
COPY requirements/runtime.txt /opt/podpatch/requirements.txt
RUN export PYTHONDONTWRITEBYTECODE=1 \
 && python3 -m venv --without-pip /opt/podpatch \
 && python3 -m pip --python /opt/podpatch/bin/python install --quiet --no-cache-dir --no-compile \
      --require-hashes --no-deps --only-binary :all: --requirement /opt/podpatch/requirements.txt \
 && /opt/podpatch/bin/python -m compileall -q --invalidation-mode unchecked-hash /opt/podpatch/lib \
 && echo /opt/podpatch/src > "$(echo /opt/podpatch/lib/python3*/site-packages)/podpatch.pth" \
 && printf '#!/opt/podpatch/bin/python -IXno_debug_ranges\nfrom podpatch.cli import main\nmain()\n' > /usr/local/bin/podpatch \
 && chmod 755 /usr/local/bin/podpatch

# The root file system is read-only in a cluster, so all bytecode is written now. python:slim has none for the
# standard library: importing the agent writes the part that it needs.
COPY agent/podpatch /opt/podpatch/src/podpatch
RUN chmod -R a+rX /opt/podpatch/src \
 && /opt/podpatch/bin/python -m compileall -q --invalidation-mode unchecked-hash /opt/podpatch/src \
 && /opt/podpatch/bin/python -I -c 'import podpatch.cli.run, podpatch.cluster.agent.client, podpatch.runtime.agent, \
      encodings.idna, jsonpatch, tree_sitter_bash, watchdog.observers' \
 && podpatch run --help > /dev/null

# glibc would keep a heap for each thread, though only one of them runs Python at a time.
ENV MALLOC_ARENA_MAX=1
ENTRYPOINT ["podpatch"]
CMD ["--help"]
