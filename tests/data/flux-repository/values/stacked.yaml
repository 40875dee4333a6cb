replicas: 1
size: {{ vars.size }}
