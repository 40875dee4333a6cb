apiVersion: valfold.dev/v1alpha1
kind: RolloutPolicy
metadata:
  name: weekend
spec:
  selector: {matchLabels: {tier: prod}}
  waves:
    - name: weekdays
      schedule:
        - {cron: "0 8 * * 1", timeZone: Europe/Berlin, window: 103h}
