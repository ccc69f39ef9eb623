# The full image has a compiler, for the native leaf.
FROM python:3.13 AS build
COPY . /source
RUN python -m venv /opt/contrada \
 && /opt/contrada/bin/pip install --no-cache-dir "/source[http]"

FROM python:3.13-slim
# `contrada render` relies on this user id. A new volume takes its owner from this directory.
RUN groupadd --gid 10001 contrada \
 && useradd --uid 10001 --gid 10001 --no-create-home --shell /usr/sbin/nologin contrada \
 && install -d -o 10001 -g 10001 -m 700 /var/lib/contrada
COPY --from=build /opt/contrada /opt/contrada
ENV PATH=/opt/contrada/bin:$PATH
USER 10001:10001
# A broker with no file keeps its data in the current folder.
WORKDIR /var/lib/contrada
VOLUME /var/lib/contrada
EXPOSE 7470 8470
ENTRYPOINT ["contrada"]
CMD ["--help"]
