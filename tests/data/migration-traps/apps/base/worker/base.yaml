queue: jobs
zone: ${ZONE}
