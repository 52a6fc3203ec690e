# Custom resources. The test makes `owner` the owner of the Deployment `no-config`.
apiVersion: example.com/v1
kind: Widget
metadata:
  name: unlicensed
  annotations: {expect: 'Condition: NoLicence | the licence [secret] has expired'}
status:
  conditions: [{type: Ready, status: 'False', reason: NoLicence, message: the licence correct-horse has expired}]
---
apiVersion: example.com/v1
kind: Widget
metadata:
  name: owner
  annotations: {expect: 'MissingObject: deployment/no-config | "app-confg"'}
status: {conditions: [{type: Ready, status: 'False', reason: Waiting}]}
