# Three brokers with TLS, and users whose rights depend on what an event says. To start them:
#
#   export OPERATOR_TOKEN=$(openssl rand -hex 16)
#   export TILL_TOKEN=$(openssl rand -hex 16)
#   export ANALYST_TOKEN=$(openssl rand -hex 16)
#   contrada certs configs/secure.yaml
#   contrada up configs/secure.yaml
cluster: secure
tls: {dir: certs}
brokers:
  hub:  {address: 127.0.0.1:7500, http: 127.0.0.1:8500}
  east: {address: 127.0.0.1:7501}
  west: {address: 127.0.0.1:7502}
links:
  - [east, hub]
  - [west, hub]
users:
  operator:
    token: ${OPERATOR_TOKEN}
    admin: true
  till:
    token: ${TILL_TOKEN}
    publish: kind = 'sale'
  analyst:
    token: ${ANALYST_TOKEN}
    subscribe: kind = 'sale' AND region = 'east'
