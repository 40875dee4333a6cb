replicas: 1
host: web.${DOMAIN}
verbose: off
