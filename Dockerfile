# Debian 12 or newer. The image gets Debian's own Python, so that scanners know its version and its fixes.
ARG BASE=debian:trixie-slim

FROM ${BASE} AS python
# Debian 13 keeps zone names such as US/Eastern in tzdata-legacy. Debian 12 has no such package, hence the pattern.
RUN apt-get update --quiet \
 && DEBIAN_FRONTEND=noninteractive apt-get install --quiet --yes --no-install-recommends \
      ca-certificates python3 python3-pip tzdata '?name(^tzdata-legacy$)' \
 && rm -r /var/lib/apt/lists/*

# Wheels only, so that neither amd64 nor arm64 needs a compiler. The lock is complete, so pip resolves nothing.
# no_debug_ranges saves memory, and costs only the ^^^ markers in a traceback.
FROM python AS runtime
COPY requirements/runtime.txt /opt/podpatch/requirements.txt
RUN /usr/bin/python3 -m venv --without-pip /opt/podpatch \
 && /usr/bin/python3 -m pip --python /opt/podpatch/bin/python install --quiet --no-cache-dir --no-compile \
      --require-hashes --no-deps --only-binary :all: --requirement /opt/podpatch/requirements.txt \
 && echo /opt/podpatch/src > "$(echo /opt/podpatch/lib/python3*/site-packages)/podpatch.pth" \
 && printf '#!/opt/podpatch/bin/python -IXno_debug_ranges\nfrom podpatch.cli import main\nmain()\n' > /usr/local/bin/podpatch \
 && chmod 755 /usr/local/bin/podpatch
COPY tools/image_root.py /
RUN /usr/bin/python3 /image_root.py /image /opt/podpatch /usr/local/bin/podpatch

# The root file system is read-only in a cluster, so all bytecode is written now.
FROM runtime AS agent
COPY agent/podpatch /opt/podpatch/src/podpatch
RUN chmod -R a+rX /opt/podpatch/src \
 && /opt/podpatch/bin/python -m compileall -q --invalidation-mode unchecked-hash /opt/podpatch/src

FROM scratch
COPY --from=runtime /image /
COPY --from=agent /opt/podpatch/src /opt/podpatch/src
# glibc would keep a heap for each thread, though only one of them runs Python at a time.
ENV PATH=/usr/local/bin:/usr/bin MALLOC_ARENA_MAX=1
RUN ["podpatch", "run", "--help"]
ENTRYPOINT ["podpatch"]
CMD ["--help"]
