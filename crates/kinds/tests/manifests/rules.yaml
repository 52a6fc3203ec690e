# Definitions with rules, each followed by objects. An object whose name has come before is an update.
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: librarys.rules.example.com}
spec:
  group: rules.example.com
  scope: Namespaced
  names: {plural: librarys, kind: Library}
  versions:
  - name: v1
    served: true
    storage: true
    schema:
      openAPIV3Schema:
        type: object
        properties:
          spec:
            type: object
            properties:
              strings:
                {type: string, maxLength: 64,
                 x-kubernetes-validations: [{rule: "self.trim().lowerAscii().split('-').size() == 2 && self.replace('-', '').charAt(0) != 'x' && self.substring(1).indexOf('-') >= 0"}]}
              printf:
                {type: integer,
                 x-kubernetes-validations: [{rule: "'%x/%s'.format([self, [self]]) == 'ff/[255]' && strings.quote('a').size() == 3"}]}
              regex:
                {type: string, maxLength: 64,
                 x-kubernetes-validations: [{rule: "self.matches('^[a-z0-9]+$') && self.find('[0-9]+') == '12' && self.findAll('[a-z]').size() == 2"}]}
              lists:
                {type: array, maxItems: 8, items: {type: integer},
                 x-kubernetes-validations: [{rule: "self.isSorted() && self.sum() < 10 && self.min() < self.max() && self.lastIndexOf(1) == 0"}]}
              sets:
                {type: array, maxItems: 8, items: {type: integer},
                 x-kubernetes-validations: [{rule: "sets.contains([1, 2, 3], self) && sets.intersects(self, [1]) && !sets.equivalent(self, [1])"}]}
              url:
                {type: string, maxLength: 64,
                 x-kubernetes-validations: [{rule: "isURL(self) && url(self).getScheme() == 'https' && url(self).getPort() != '' && 'a' in url(self).getQuery()"}]}
              ip:
                {type: string, maxLength: 64,
                 x-kubernetes-validations: [{rule: "ip.isCanonical(self) && ip(self).family() == 6 && ip(self).isGlobalUnicast()"}]}
              cidr:
                {type: string, maxLength: 64,
                 x-kubernetes-validations: [{rule: "isCIDR(self) && cidr(self).masked() == cidr(self) && cidr(self).containsIP('10.1.1.1')"}]}
              quantity:
                {type: string, maxLength: 64,
                 x-kubernetes-validations: [{rule: "isQuantity(self) && quantity(self).add(1).isLessThan(quantity('1Gi')) && sign(quantity(self)) == 1"}]}
              semver:
                {type: string, maxLength: 64,
                 x-kubernetes-validations: [{rule: "isSemver(self, true) && semver(self, true).isGreaterThan(semver('1.2.0'))"}]}
              format:
                {type: string, maxLength: 64,
                 x-kubernetes-validations: [{rule: "!format.dns1123Label().validate(self).hasValue() && format.named('uuid').value().validate(self).hasValue()"}]}
              optional:
                {type: object, properties: {a: {type: integer}, b: {type: integer}},
                 x-kubernetes-validations: [{rule: "self.?a.or(self.?b).optMap(x, x * 2).orValue(0) == 4"}]}
              pairs:
                {type: object, maxProperties: 8, additionalProperties: {type: integer},
                 x-kubernetes-validations: [{rule: "self.all(k, v, k.size() == v) && self.transformList(k, v, v).sum() > 1"}]}
              duration:
                {type: string, format: duration,
                 x-kubernetes-validations: [{rule: "self >= duration('1m') && self.getHours() < 48"}]}
              time:
                {type: string, format: date-time,
                 x-kubernetes-validations: [{rule: "self > timestamp('2020-01-01T00:00:00Z') && self.getDayOfWeek('Asia/Tokyo') == 1"}]}
              date:
                {type: string, format: date,
                 x-kubernetes-validations: [{rule: "self.getMonth() == 1"}]}
              bytes:
                {type: string, format: byte, maxLength: 16,
                 x-kubernetes-validations: [{rule: "string(self) == 'hi'"}]}
              number:
                {type: number,
                 x-kubernetes-validations: [{rule: "self / 2.0 == 1.5"}]}
              port:
                {x-kubernetes-int-or-string: true,
                 x-kubernetes-validations: [{rule: "type(self) == int ? self < 100 : self.endsWith('%')"}]}
              mixed:
                {x-kubernetes-int-or-string: true,
                 x-kubernetes-validations: [{rule: "self > 1"}]}
              set:
                {type: array, maxItems: 4, x-kubernetes-list-type: set, items: {type: integer},
                 x-kubernetes-validations: [{rule: "self == [1, 2] && (self + [2, 3]).size() == 3"}]}
              embedded:
                {type: object, x-kubernetes-embedded-resource: true, x-kubernetes-preserve-unknown-fields: true,
                 x-kubernetes-validations: [{rule: "self.kind == 'Pod' && self.metadata.name.startsWith('a')"}]}
---
apiVersion: rules.example.com/v1
kind: Library
metadata: {name: good}
spec:
  strings: Ab-c
  printf: 255
  regex: a12b
  lists: [1, 2]
  sets: [1, 3]
  url: "https://h:1/?a=b"
  ip: "2001:db8::1"
  cidr: 10.0.0.0/8
  quantity: 512Mi
  semver: v1.10
  format: a-b
  optional: {b: 2}
  pairs: {a: 1, bb: 2}
  duration: 1d
  time: "2024-03-03T20:00:00Z"
  date: "2024-02-29"
  bytes: aGk=
  number: 3
  port: 50%
  mixed: 2
  set: [2, 1]
  embedded: {apiVersion: v1, kind: Pod, metadata: {name: a}}
---
apiVersion: rules.example.com/v1
kind: Library
metadata: {name: bad}
spec:
  strings: x-y
  printf: 1
  regex: a1b
  lists: [2, 1]
  sets: [1, 1]
  url: "http://h"
  ip: nonsense
  cidr: 10.0.0.1/8
  quantity: 2G
  semver: 1.2.0-rc.1
  format: A_b
  optional: {}
  pairs: {a: 2}
  duration: 30s
  time: "2024-03-03T10:00:00Z"
  date: "2024-03-01"
  bytes: aG8=
  number: 3.5
  port: 100
  mixed: two
  set: [1, 3]
  embedded: {apiVersion: v1, kind: Pod}
--- {apiVersion: rules.example.com/v1, kind: Library, metadata: {name: blocked}, spec: {number: x, port: 100}}
--- {apiVersion: rules.example.com/v1, kind: Library, metadata: {name: too-long}, spec: {date: x, port: 100}}
--- {apiVersion: rules.example.com/v1, kind: Library, metadata: {name: repeated}, spec: {set: [1, 1], port: 100}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: reports.rules.example.com}
spec:
  group: rules.example.com
  scope: Namespaced
  names: {plural: reports, kind: Report}
  versions:
  - name: v1
    served: true
    storage: true
    schema:
      openAPIV3Schema:
        type: object
        x-kubernetes-validations:
        - {rule: "self.metadata.name != 'root'"}
        - {rule: "self.metadata.name != 'path'", fieldPath: .spec.count}
        - {rule: "self.kind == 'Report' && self.apiVersion.endsWith('/v1')"}
        properties:
          metadata: {type: object, properties: {name: {type: string, x-kubernetes-validations: [{rule: "self != 'name'"}]}}}
          spec:
            type: object
            x-kubernetes-validations:
            - {rule: "self.count != 1", reason: FieldValueRequired, fieldPath: .labels}
            - {rule: "self.count != 2", reason: FieldValueForbidden, fieldPath: ".labels['a.b']", message: not two}
            - {rule: "self.count != 3", reason: FieldValueDuplicate, fieldPath: "['a-b']"}
            - {rule: "self.count != 4", fieldPath: .labels.a, messageExpression: "'%d'.format([self.count / 0])"}
            - {rule: "self.count != 5 || self.a__dash__b > 0"}
            properties:
              count: {type: integer, default: 0}
              a-b: {type: integer}
              gone: {type: string, nullable: true, x-kubernetes-validations: [{rule: "false"}]}
              labels:
                type: object
                maxProperties: 4
                x-kubernetes-validations: [{rule: "!('no' in self)", fieldPath: "['no']"}]
                additionalProperties: {type: string, x-kubernetes-validations: [{rule: "self != ''"}]}
              grid:
                {type: array, maxItems: 4, items: {type: array, maxItems: 4, items: {type: integer, x-kubernetes-validations: [{rule: self > 0}]}}}
--- {apiVersion: rules.example.com/v1, kind: Report, metadata: {name: root}, spec: {}}
--- {apiVersion: rules.example.com/v1, kind: Report, metadata: {name: path}, spec: {}}
--- {apiVersion: rules.example.com/v1, kind: Report, metadata: {name: name}, spec: {}}
--- {apiVersion: rules.example.com/v1, kind: Report, metadata: {name: count0}, spec: {count: 0, gone: null}}
--- {apiVersion: rules.example.com/v1, kind: Report, metadata: {name: count1}, spec: {count: 1, gone: null}}
--- {apiVersion: rules.example.com/v1, kind: Report, metadata: {name: count2}, spec: {count: 2, gone: null}}
--- {apiVersion: rules.example.com/v1, kind: Report, metadata: {name: count3}, spec: {count: 3, gone: null}}
--- {apiVersion: rules.example.com/v1, kind: Report, metadata: {name: count4}, spec: {count: 4, gone: null}}
--- {apiVersion: rules.example.com/v1, kind: Report, metadata: {name: count5}, spec: {count: 5, gone: null}}
--- {apiVersion: rules.example.com/v1, kind: Report, metadata: {name: nested}, spec: {labels: {a.b: "", "no": x}, grid: [[1], [1, 0, -1]]}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: changes.rules.example.com}
spec:
  group: rules.example.com
  scope: Namespaced
  names: {plural: changes, kind: Change}
  versions:
  - name: v1
    served: true
    storage: true
    subresources: {status: {}}
    schema:
      openAPIV3Schema:
        type: object
        properties:
          spec:
            type: object
            x-kubernetes-validations: [{rule: "has(self.fixed) || !has(oldSelf.fixed)"}]
            properties:
              fixed: {type: string, maxLength: 8, x-kubernetes-validations: [{rule: self == oldSelf}]}
              first: {type: integer, x-kubernetes-validations: [{rule: "oldSelf.hasValue() || self == 1", optionalOldSelf: true}]}
              set: {type: array, maxItems: 4, x-kubernetes-list-type: set, items: {type: integer}, x-kubernetes-validations: [{rule: self == oldSelf}]}
              keyed:
                type: array
                maxItems: 4
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys: [k]
                x-kubernetes-validations: [{rule: "(oldSelf + self).size() < 4"}]
                items:
                  type: object
                  required: [k]
                  properties: {k: {type: string}, v: {type: integer, x-kubernetes-validations: [{rule: self >= oldSelf}]}}
              map: {type: object, maxProperties: 4, additionalProperties: {type: integer, x-kubernetes-validations: [{rule: self >= oldSelf}]}}
          status: {type: object, properties: {seen: {type: integer, x-kubernetes-validations: [{rule: self > 0 && self >= oldSelf}]}}}
--- {apiVersion: rules.example.com/v1, kind: Change, metadata: {name: new}, spec: {first: 2}}
--- {apiVersion: rules.example.com/v1, kind: Change, metadata: {name: vary}, spec: {fixed: a, first: 1}, status: {seen: 5}}
--- {apiVersion: rules.example.com/v1, kind: Change, metadata: {name: one}, spec: {fixed: a, first: 1, set: [1, 2], keyed: [{k: a, v: 5}, {k: b, v: 1}], map: {a: 5}}}
--- {apiVersion: rules.example.com/v1, kind: Change, metadata: {name: one}, spec: {fixed: a, first: 2, set: [2, 1], keyed: [{k: b, v: 2}, {k: a, v: 5}, {k: c, v: 0}], map: {a: 5, b: 0}}}
--- {apiVersion: rules.example.com/v1, kind: Change, metadata: {name: one}, spec: {fixed: b, set: [1], keyed: [{k: c, v: 0}, {k: a, v: 4}, {k: d}], map: {a: 4}}}
--- {apiVersion: rules.example.com/v1, kind: Change, metadata: {name: one}, spec: {}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: ratchets.rules.example.com}
spec:
  group: rules.example.com
  scope: Namespaced
  names: {plural: ratchets, kind: Ratchet}
  versions:
  - name: v1
    served: true
    storage: true
    schema:
      openAPIV3Schema:
        type: object
        properties:
          spec:
            type: object
            properties:
              other: {type: integer}
              plain: {type: integer}
              broken: {type: integer}
              list: {type: array, maxItems: 4, items: {type: integer}}
              keyed:
                {type: array, maxItems: 4, x-kubernetes-list-type: map, x-kubernetes-list-map-keys: [k],
                 items: {type: object, required: [k], properties: {k: {type: string}, v: {type: integer}}}}
--- {apiVersion: rules.example.com/v1, kind: Ratchet, metadata: {name: one}, spec: {plain: 0, list: [0], keyed: [{k: a, v: 0}]}}
--- {apiVersion: rules.example.com/v1, kind: Ratchet, metadata: {name: two}, spec: {broken: 0}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: ratchets.rules.example.com}
spec:
  group: rules.example.com
  scope: Namespaced
  names: {plural: ratchets, kind: Ratchet}
  versions:
  - name: v1
    served: true
    storage: true
    schema:
      openAPIV3Schema:
        type: object
        properties:
          spec:
            type: object
            properties:
              other: {type: integer}
              plain: {type: integer, x-kubernetes-validations: [{rule: self > 0}]}
              broken: {type: integer, x-kubernetes-validations: [{rule: 1 / self > 0}]}
              list: {type: array, maxItems: 4, items: {type: integer, x-kubernetes-validations: [{rule: self > 0}]}}
              keyed:
                {type: array, maxItems: 4, x-kubernetes-list-type: map, x-kubernetes-list-map-keys: [k],
                 items: {type: object, required: [k], properties: {k: {type: string}, v: {type: integer, x-kubernetes-validations: [{rule: self > 0}]}}}}
--- {apiVersion: rules.example.com/v1, kind: Ratchet, metadata: {name: one}, spec: {other: 1, plain: 0, list: [0], keyed: [{k: b, v: 1}, {k: a, v: 0}]}}
--- {apiVersion: rules.example.com/v1, kind: Ratchet, metadata: {name: one}, spec: {plain: -1, list: [0, 1], keyed: [{k: c, v: 0}]}}
--- {apiVersion: rules.example.com/v1, kind: Ratchet, metadata: {name: two}, spec: {broken: 0, other: 1}}
# Definitions that are refused, or only just accepted.
--- {apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: case1s.rules.example.com},
  spec: {group: rules.example.com, scope: Cluster, names: {plural: case1s, kind: Case1}, versions: [{name: v1, served: true, storage: true,
    schema: {openAPIV3Schema: {type: object, properties: {spec:
      {type: object, properties: {a: {type: integer}, l: {type: array, items: {type: integer}}, m: {type: object, additionalProperties: {type: string}}},
       x-kubernetes-validations: [{rule: " "}]}}}}}]}}
--- {apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: case2s.rules.example.com},
  spec: {group: rules.example.com, scope: Cluster, names: {plural: case2s, kind: Case2}, versions: [{name: v1, served: true, storage: true,
    schema: {openAPIV3Schema: {type: object, properties: {spec:
      {type: object, properties: {a: {type: integer}, l: {type: array, items: {type: integer}}, m: {type: object, additionalProperties: {type: string}}},
       x-kubernetes-validations: [{rule: "true", message: " "}]}}}}}]}}
--- {apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: case3s.rules.example.com},
  spec: {group: rules.example.com, scope: Cluster, names: {plural: case3s, kind: Case3}, versions: [{name: v1, served: true, storage: true,
    schema: {openAPIV3Schema: {type: object, properties: {spec:
      {type: object, properties: {a: {type: integer}, l: {type: array, items: {type: integer}}, m: {type: object, additionalProperties: {type: string}}},
       x-kubernetes-validations: [{rule: "true", message: "a\nb"}]}}}}}]}}
--- {apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: case4s.rules.example.com},
  spec: {group: rules.example.com, scope: Cluster, names: {plural: case4s, kind: Case4}, versions: [{name: v1, served: true, storage: true,
    schema: {openAPIV3Schema: {type: object, properties: {spec:
      {type: object, properties: {a: {type: integer}, l: {type: array, items: {type: integer}}, m: {type: object, additionalProperties: {type: string}}},
       x-kubernetes-validations: [{rule: "true &&\ntrue"}]}}}}}]}}
--- {apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: case5s.rules.example.com},
  spec: {group: rules.example.com, scope: Cluster, names: {plural: case5s, kind: Case5}, versions: [{name: v1, served: true, storage: true,
    schema: {openAPIV3Schema: {type: object, properties: {spec:
      {type: object, properties: {a: {type: integer}, l: {type: array, items: {type: integer}}, m: {type: object, additionalProperties: {type: string}}},
       x-kubernetes-validations: [{rule: "true &&\ntrue", messageExpression: "'a'"}]}}}}}]}}
--- {apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: case6s.rules.example.com},
  spec: {group: rules.example.com, scope: Cluster, names: {plural: case6s, kind: Case6}, versions: [{name: v1, served: true, storage: true,
    schema: {openAPIV3Schema: {type: object, properties: {spec:
      {type: object, properties: {a: {type: integer}, l: {type: array, items: {type: integer}}, m: {type: object, additionalProperties: {type: string}}},
       x-kubernetes-validations: [{rule: "true\n", message: "a\n"}]}}}}}]}}
--- {apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: case7s.rules.example.com},
  spec: {group: rules.example.com, scope: Cluster, names: {plural: case7s, kind: Case7}, versions: [{name: v1, served: true, storage: true,
    schema: {openAPIV3Schema: {type: object, properties: {spec:
      {type: object, properties: {a: {type: integer}, l: {type: array, items: {type: integer}}, m: {type: object, additionalProperties: {type: string}}},
       x-kubernetes-validations: [{rule: "true", messageExpression: " "}]}}}}}]}}
--- {apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: case8s.rules.example.com},
  spec: {group: rules.example.com, scope: Cluster, names: {plural: case8s, kind: Case8}, versions: [{name: v1, served: true, storage: true,
    schema: {openAPIV3Schema: {type: object, properties: {spec:
      {type: object, properties: {a: {type: integer}, l: {type: array, items: {type: integer}}, m: {type: object, additionalProperties: {type: string}}},
       x-kubernetes-validations: [{rule: "true", messageExpression: self.a}]}}}}}]}}
--- {apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: case9s.rules.example.com},
  spec: {group: rules.example.com, scope: Cluster, names: {plural: case9s, kind: Case9}, versions: [{name: v1, served: true, storage: true,
    schema: {openAPIV3Schema: {type: object, properties: {spec:
      {type: object, properties: {a: {type: integer}, l: {type: array, items: {type: integer}}, m: {type: object, additionalProperties: {type: string}}},
       x-kubernetes-validations: [{rule: "true", messageExpression: "self.b"}]}}}}}]}}
--- {apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: case10s.rules.example.com},
  spec: {group: rules.example.com, scope: Cluster, names: {plural: case10s, kind: Case10}, versions: [{name: v1, served: true, storage: true,
    schema: {openAPIV3Schema: {type: object, properties: {spec:
      {type: object, properties: {a: {type: integer}, l: {type: array, items: {type: integer}}, m: {type: object, additionalProperties: {type: string}}},
       x-kubernetes-validations: [{rule: self.a, messageExpression: self.b}]}}}}}]}}
--- {apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: case11s.rules.example.com},
  spec: {group: rules.example.com, scope: Cluster, names: {plural: case11s, kind: Case11}, versions: [{name: v1, served: true, storage: true,
    schema: {openAPIV3Schema: {type: object, properties: {spec:
      {type: object, properties: {a: {type: integer}, l: {type: array, items: {type: integer}}, m: {type: object, additionalProperties: {type: string}}},
       x-kubernetes-validations: [{rule: "true", messageExpression: "'a' + string(self.a)"}]}}}}}]}}
--- {apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: case12s.rules.example.com},
  spec: {group: rules.example.com, scope: Cluster, names: {plural: case12s, kind: Case12}, versions: [{name: v1, served: true, storage: true,
    schema: {openAPIV3Schema: {type: object, properties: {spec:
      {type: object, properties: {a: {type: integer}, l: {type: array, items: {type: integer}}, m: {type: object, additionalProperties: {type: string}}},
       x-kubernetes-validations: [{rule: "true", reason: Other}, {rule: nope}]}}}}}]}}
--- {apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: case13s.rules.example.com},
  spec: {group: rules.example.com, scope: Cluster, names: {plural: case13s, kind: Case13}, versions: [{name: v1, served: true, storage: true,
    schema: {openAPIV3Schema: {type: object, properties: {spec:
      {type: object, properties: {a: {type: integer}, l: {type: array, items: {type: integer}}, m: {type: object, additionalProperties: {type: string}}},
       x-kubernetes-validations: [{rule: "true", optionalOldSelf: false}]}}}}}]}}
--- {apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: case14s.rules.example.com},
  spec: {group: rules.example.com, scope: Cluster, names: {plural: case14s, kind: Case14}, versions: [{name: v1, served: true, storage: true,
    schema: {openAPIV3Schema: {type: object, properties: {spec:
      {type: object, properties: {a: {type: integer}, l: {type: array, items: {type: integer}}, m: {type: object, additionalProperties: {type: string}}},
       x-kubernetes-validations: [{rule: self == oldSelf, optionalOldSelf: true}]}}}}}]}}
--- {apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: case15s.rules.example.com},
  spec: {group: rules.example.com, scope: Cluster, names: {plural: case15s, kind: Case15}, versions: [{name: v1, served: true, storage: true,
    schema: {openAPIV3Schema: {type: object, properties: {spec:
      {type: object, properties: {a: {type: integer}, l: {type: array, items: {type: integer}}, m: {type: object, additionalProperties: {type: string}}},
       x-kubernetes-validations: [{rule: "int('a') > 0"}]}}}}}]}}
--- {apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: case16s.rules.example.com},
  spec: {group: rules.example.com, scope: Cluster, names: {plural: case16s, kind: Case16}, versions: [{name: v1, served: true, storage: true,
    schema: {openAPIV3Schema: {type: object, properties: {spec:
      {type: object, properties: {a: {type: integer}, l: {type: array, items: {type: integer}}, m: {type: object, additionalProperties: {type: string}}},
       x-kubernetes-validations: [{rule: "true", messageExpression: "string(oldSelf.a)"}]}}}}}]}}
--- {apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: case17s.rules.example.com},
  spec: {group: rules.example.com, scope: Cluster, names: {plural: case17s, kind: Case17}, versions: [{name: v1, served: true, storage: true,
    schema: {openAPIV3Schema: {type: object, properties: {spec:
      {type: object, properties: {a: {type: integer}, l: {type: array, items: {type: integer}}, m: {type: object, additionalProperties: {type: string}}},
       x-kubernetes-validations: [{rule: "true", fieldPath: "a"}, {rule: "true", fieldPath: ".b"}, {rule: "true", fieldPath: ".a.b"}, {rule: "true", fieldPath: "."}, {rule: "true", fieldPath: "..a"}, {rule: "true", fieldPath: ".a."}, {rule: "true", fieldPath: " "}, {rule: "true", fieldPath: ".l[0]"}, {rule: "true", fieldPath: "['a']"}, {rule: "true", fieldPath: "['a'"}, {rule: "true", fieldPath: "[a]"}, {rule: "true", fieldPath: "[\"a\"]"}, {rule: "true", fieldPath: ".m['\\'']"}, {rule: "true", fieldPath: ".m['\\q']"}, {rule: "true", fieldPath: ".m.x.y"}, {rule: "true", fieldPath: ".m.x-y"}, {rule: "true", fieldPath: ".m['']"}, {rule: "true", fieldPath: ".l.a"}]}}}}}]}}
--- {apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: case18s.rules.example.com},
  spec: {group: rules.example.com, scope: Cluster, names: {plural: case18s, kind: Case18}, versions: [{name: v1, served: true, storage: true,
    schema: {openAPIV3Schema: {type: object, properties: {spec:
      {x-kubernetes-preserve-unknown-fields: true, x-kubernetes-validations: [{rule: "true"}]}}}}}]}}
--- {apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: case19s.rules.example.com},
  spec: {group: rules.example.com, scope: Cluster, names: {plural: case19s, kind: Case19}, versions: [{name: v1, served: true, storage: true,
    schema: {openAPIV3Schema: {type: object, properties: {spec:
      {type: array, items: {x-kubernetes-preserve-unknown-fields: true}, x-kubernetes-validations: [{rule: "true"}]}}}}}]}}
--- {apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: case20s.rules.example.com},
  spec: {group: rules.example.com, scope: Cluster, names: {plural: case20s, kind: Case20}, versions: [{name: v1, served: true, storage: true,
    schema: {openAPIV3Schema: {type: object, properties: {spec:
      {type: object, additionalProperties: true, x-kubernetes-validations: [{rule: "self.size() > 0"}]}}}}}]}}
--- {apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: case21s.rules.example.com},
  spec: {group: rules.example.com, scope: Cluster, names: {plural: case21s, kind: Case21}, versions: [{name: v1, served: true, storage: true,
    schema: {openAPIV3Schema: {type: object, properties: {spec:
      {type: array, maxItems: 2, items: {type: object, properties: {a: {type: integer, x-kubernetes-validations: [{rule: "self == oldSelf"}]}}}}}}}}]}}
--- {apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: case22s.rules.example.com},
  spec: {group: rules.example.com, scope: Cluster, names: {plural: case22s, kind: Case22}, versions: [{name: v1, served: true, storage: true,
    schema: {openAPIV3Schema: {type: object, properties: {spec:
      {type: array, maxItems: 2, x-kubernetes-list-type: set, items: {type: integer, x-kubernetes-validations: [{rule: "self == oldSelf"}]}}}}}}]}}
--- {apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: case23s.rules.example.com},
  spec: {group: rules.example.com, scope: Cluster, names: {plural: case23s, kind: Case23}, versions: [{name: v1, served: true, storage: true,
    schema: {openAPIV3Schema: {type: object, properties: {spec:
      {type: integer, default: 0, x-kubernetes-validations: [{rule: "self > 0"}]}}}}}]}}
--- {apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: case24s.rules.example.com},
  spec: {group: rules.example.com, scope: Cluster, names: {plural: case24s, kind: Case24}, versions: [{name: v1, served: true, storage: true,
    schema: {openAPIV3Schema: {type: object, properties: {spec:
      {type: integer, default: 0, x-kubernetes-validations: [{rule: "self > oldSelf"}]}}}}}]}}
--- {apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: case25s.rules.example.com},
  spec: {group: rules.example.com, scope: Cluster, names: {plural: case25s, kind: Case25}, versions: [{name: v1, served: true, storage: true,
    schema: {openAPIV3Schema: {type: object, properties: {spec:
      {type: integer, default: 0, x-kubernetes-validations: [{rule: "nope"}]}}}}}]}}
--- {apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: case26s.rules.example.com},
  spec: {group: rules.example.com, scope: Cluster, names: {plural: case26s, kind: Case26}, versions: [{name: v1, served: true, storage: true,
    schema: {openAPIV3Schema: {type: object, properties: {spec:
      {type: integer, default: 0, x-kubernetes-validations: [{rule: oldSelf.hasValue(), optionalOldSelf: true}]}}}}}]}}
--- {apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: case27s.rules.example.com},
  spec: {group: rules.example.com, scope: Cluster, names: {plural: case27s, kind: Case27}, versions: [{name: v1, served: true, storage: true,
    schema: {openAPIV3Schema: {type: object, properties: {spec:
      {type: object, default: {a: 0}, properties: {a: {type: integer, x-kubernetes-validations: [{rule: "self > 0"}]}}}}}}}]}}
--- {apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: case28s.rules.example.com},
  spec: {group: rules.example.com, scope: Cluster, names: {plural: case28s, kind: Case28}, versions: [{name: v1, served: true, storage: true,
    schema: {openAPIV3Schema: {type: object, properties: {spec:
      {type: array, items: {type: string, x-kubernetes-validations: [{rule: "self.contains('a')"}]}}}}}}]}}
--- {apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: case29s.rules.example.com},
  spec: {group: rules.example.com, scope: Cluster, names: {plural: case29s, kind: Case29}, versions: [{name: v1, served: true, storage: true,
    schema: {openAPIV3Schema: {type: object, properties: {spec:
      {type: array, maxItems: 31, items: {type: string, x-kubernetes-validations: [{rule: "self.contains('a')"}]}}}}}}]}}
--- {apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: case30s.rules.example.com},
  spec: {group: rules.example.com, scope: Cluster, names: {plural: case30s, kind: Case30}, versions: [{name: v1, served: true, storage: true,
    schema: {openAPIV3Schema: {type: object, properties: {spec:
      {type: array, maxItems: 32, items: {type: string, x-kubernetes-validations: [{rule: "self.contains('a')"}]}}}}}}]}}
--- {apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: case31s.rules.example.com},
  spec: {group: rules.example.com, scope: Cluster, names: {plural: case31s, kind: Case31}, versions: [{name: v1, served: true, storage: true,
    schema: {openAPIV3Schema: {type: object, properties: {spec:
      {type: object, additionalProperties: {type: integer, x-kubernetes-validations: [{rule: "self > 0 && self < 9 && self > 1"}]}}}}}}]}}
--- {apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: case32s.rules.example.com},
  spec: {group: rules.example.com, scope: Cluster, names: {plural: case32s, kind: Case32}, versions: [{name: v1, served: true, storage: true,
    schema: {openAPIV3Schema: {type: object, properties: {spec:
      {type: object, additionalProperties: {type: integer, x-kubernetes-validations: [{rule: "self > 0 && self < 9 && self > 1 && self > 2"}]}}}}}}]}}
--- {apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: case33s.rules.example.com},
  spec: {group: rules.example.com, scope: Cluster, names: {plural: case33s, kind: Case33}, versions: [{name: v1, served: true, storage: true,
    schema: {openAPIV3Schema: {type: object, properties: {spec:
      {type: array, maxItems: 31, items: {type: string, x-kubernetes-validations: [{rule: "self.contains('a')"},
        {rule: "self.contains('aa')"},
        {rule: "self.contains('aaa')"},
        {rule: "self.contains('aaaa')"},
        {rule: "self.contains('aaaaa')"},
        {rule: "self.contains('aaaaaa')"},
        {rule: "self.contains('aaaaaaa')"},
        {rule: "self.contains('aaaaaaaa')"},
        {rule: "self.contains('aaaaaaaaa')"},
        {rule: "self.contains('aaaaaaaaaaab')"}, {rule: "self.contains('aaaaaaaaaaaaaaaaaaaaab')"}]}}}}}}]}}
