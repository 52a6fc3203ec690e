# Definitions, each followed by its objects. A name that comes again is an update. `vary` in a name asks for every small
# change to be tried.
---
# Scalars.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: scalars.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {plural: scalars, kind: Scalar}
  versions:
  - name: v1
    served: true
    storage: true
    schema:
      openAPIV3Schema:
        type: object
        required: [count]
        properties:
          count: {type: integer, minimum: 1, maximum: 9}
          inside: {type: integer, minimum: 0, maximum: 5, exclusiveMinimum: true, exclusiveMaximum: true}
          small: {type: integer, format: int32}
          large: {type: integer, format: int64, multipleOf: 3}
          ratio: {type: number, minimum: 0.5, maximum: 2.5}
          step: {type: number, multipleOf: 0.1}
          single: {type: number, format: float}
          double: {type: number, format: double}
          halves: {type: integer, minimum: 0.5, multipleOf: 1.5}
          flag: {type: boolean, enum: [true], title: Flag, example: true, externalDocs: {url: "https://example.com"}}
          word: {type: string, minLength: 2, maxLength: 4, pattern: '^\w+$'}
          colour: {type: string, enum: [red, green]}
          level: {type: number, enum: [1, 2.5]}
          maybe: {type: string, nullable: true, enum: [a, null]}
          day: {type: string, format: date}
          port: {x-kubernetes-int-or-string: true, anyOf: [{type: integer}, {type: string}], pattern: '^[a-z]+$', minimum: 1}
          share: {x-kubernetes-int-or-string: true, allOf: [{anyOf: [{type: integer}, {type: string}]}, {maxLength: 3}]}
---
apiVersion: example.com/v1
kind: Scalar
metadata: {name: vary}
count: 9
inside: 4
small: 2147483647
large: 6
ratio: 1.5
step: 0.3
single: 1.5
double: 1.5
flag: true
word: ab
colour: red
level: 2.5
maybe: a
day: "2024-02-29"
port: http
share: 5
---
apiVersion: example.com/v1
kind: Scalar
metadata: {name: edges}
count: 1
halves: 3
large: 9223372036854775806
single: 1.0e+39
step: 0.35
word: éééé
---
apiVersion: example.com/v1
kind: Scalar
metadata: {name: overflow}
count: 1.0e+20
large: 9223372036854775808
step: -0.3
---
{apiVersion: example.com/v1, kind: Scalar, metadata: {name: stray}, count: 1, stray: 1}
---
{apiVersion: example.com/v1, kind: Scalar, metadata: {name: stray-in-metadata, stray: 1}, count: 1}
---
{apiVersion: example.com/v1, kind: Scalar, metadata: {name: Odd, labels: {"a b": c}}, count: 1}
---
{apiVersion: example.com/v1, kind: Scalar, metadata: {name: finalized, finalizers: [bare]}, count: 1}
---
# Formats.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: formats.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {plural: formats, kind: Format}
  versions:
  - name: v1
    served: true
    storage: true
    schema:
      openAPIV3Schema:
        type: object
        properties:
          bsonobjectid: {type: array, items: {type: string, format: bsonobjectid}}
          uri: {type: array, items: {type: string, format: uri}}
          email: {type: array, items: {type: string, format: email}}
          hostname: {type: array, items: {type: string, format: hostname}}
          ipv4: {type: array, items: {type: string, format: ipv4}}
          ipv6: {type: array, items: {type: string, format: ipv6}}
          cidr: {type: array, items: {type: string, format: cidr}}
          mac: {type: array, items: {type: string, format: mac}}
          uuid: {type: array, items: {type: string, format: uuid}}
          uuid3: {type: array, items: {type: string, format: uuid3}}
          uuid4: {type: array, items: {type: string, format: uuid4}}
          uuid5: {type: array, items: {type: string, format: uuid5}}
          isbn: {type: array, items: {type: string, format: isbn}}
          isbn10: {type: array, items: {type: string, format: isbn10}}
          isbn13: {type: array, items: {type: string, format: isbn13}}
          creditcard: {type: array, items: {type: string, format: creditcard}}
          ssn: {type: array, items: {type: string, format: ssn}}
          hexcolor: {type: array, items: {type: string, format: hexcolor}}
          rgbcolor: {type: array, items: {type: string, format: rgbcolor}}
          byte: {type: array, items: {type: string, format: byte}}
          password: {type: array, items: {type: string, format: password}}
          date: {type: array, items: {type: string, format: date}}
          duration: {type: array, items: {type: string, format: duration}}
          date-time: {type: array, items: {type: string, format: date-time}}
          datetime: {type: array, items: {type: string, format: datetime}}
          k8s-short-name: {type: array, items: {type: string, format: k8s-short-name}}
          k8s-long-name: {type: array, items: {type: string, format: k8s-long-name}}
          unheard-of: {type: array, items: {type: string, format: unheard-of}}
---
apiVersion: example.com/v1
kind: Format
metadata: {name: good}
bsonobjectid: ["507f1f77bcf86cd799439011"]
uri: ["https://a.example:1/b?c#d", "/path", "mailto:a@b", "*", "http://[::1]/", "a:", "http://u:p@h/%20?%"]
email: ["a@b", "A B <a.b+c@d.e>", "\"a b\"@c", "a@b (c)", "é@é", "a@[10.0.0.1]"]
hostname: ["a", "a-b", "a.example.com", "1.a-b.cd", "é.com", "a+b"]
ipv4: ["10.0.0.1", "010.0.0.1", "::ffff:10.0.0.1", "::1.2.3.4"]
ipv6: ["::1", "2001:DB8::", "::ffff:10.0.0.1"]
cidr: ["10.0.0.1/8", "::/0", "010.0.0.0/08", "::ffff:10.0.0.0/120"]
mac: ["00:1a:2B:3c:4d:5e", "00-1a-2b-3c-4d-5e-6f-70", "001a.2b3c.4d5e"]
uuid: ["123e4567-e89b-12d3-a456-426614174000", "123E4567E89B12D3A456426614174000"]
uuid3: ["123e4567-e89b-32d3-0456-426614174000"]
uuid4: ["123e4567-e89b-42d3-B456-426614174000"]
uuid5: ["123e4567-e89b-52d3-8456-426614174000"]
isbn: ["0-306-40615-2", "978 0 306 40615 7"]
isbn10: ["080442957X"]
isbn13: ["9780306406157"]
creditcard: ["4111 1111 1111 1111", "378282246310005", "5555555555554444"]
ssn: ["123-45-6789", "123 45-6789"]
hexcolor: ["#fA0", "aabbcc"]
rgbcolor: ["rgb(0, 25 ,255)"]
byte: ["YQ==", "YWJj"]
password: ["anything"]
date: ["2024-02-29"]
duration: ["1h30m", "0", "1.5s", "3 days", "2w", "P1D", "1.s"]
date-time: ["2024-02-29T23:59:59Z", "2024-02-29t01:02:03,5+25:00"]
datetime: ["2024-02-29T23:59:59.1-01:00"]
k8s-short-name: ["a-1"]
k8s-long-name: ["a.b-1"]
unheard-of: ["anything"]
---
apiVersion: example.com/v1
kind: Format
metadata: {name: bad}
bsonobjectid: ["507f1f77bcf86cd79943901", "z07f1f77bcf86cd799439011"]
uri: ["a/b", "", "http://a b", "http://a:b/", "/%zz", "://a", "http://[::1"]
email: ["a", "a@", "@b", "a..b@c", "a b@c", "a@b.", "a@b@c"]
hostname: ["ab-c", "a.b", "-a.com", "a..com", "a.com.", "10.0.0.1", "a_b", ""]
ipv4: ["10.0.0", "10.0.0.256", "::1"]
ipv6: ["10.0.0.1", ":::", "fe80::1%eth0"]
cidr: ["10.0.0.0", "10.0.0.0/33"]
mac: ["00:1a:2b:3c:4d", "001a2b3c4d5e", "00:1a-2b:3c:4d:5e"]
uuid: ["123e4567-e89b-12d3-a456-42661417400"]
uuid3: ["123e4567-e89b-42d3-a456-426614174000"]
uuid4: ["123e4567-e89b-42d3-c456-426614174000"]
uuid5: ["123e4567-e89b-42d3-8456-426614174000"]
isbn: ["0-306-40615-3"]
isbn10: ["080442957x", "9780306406157"]
isbn13: ["9780306406158", "0306406152"]
creditcard: ["4111111111111112", "1111111111111117"]
ssn: ["123456789"]
hexcolor: ["#ffff", "#ggg"]
rgbcolor: ["rgb(0,0,256)", "rgb(00,0,0)", "rgb(0,0)"]
byte: ["", "YQ", "Y===", "YW-j", "YQ==\n"]
date: ["2023-02-29", "2024-2-9", "2024-02-29T00:00:00Z"]
duration: ["1", "", "1y", "h"]
date-time: ["2024-02-29", "2024-02-29T24:00:00Z", "2024-02-29T00:00:60Z", "2024-02-29T00:00:00", "2024-02-29 00:00:00Z"]
datetime: ["now"]
k8s-short-name: ["a.b", "A"]
k8s-long-name: ["a..b", "A"]
---
# Lists, maps, defaults, pruning and embedded resources.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: collections.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {plural: collections, kind: Collection}
  versions:
  - name: v1
    served: true
    storage: true
    schema:
      openAPIV3Schema:
        type: object
        properties:
          list: {type: array, minItems: 1, maxItems: 2, items: {type: string}, x-kubernetes-list-type: atomic}
          set: {type: array, items: {type: integer}, x-kubernetes-list-type: set}
          keyed:
            type: array
            x-kubernetes-list-type: map
            x-kubernetes-list-map-keys: [name, protocol]
            items:
              type: object
              required: [name]
              properties: {name: {type: string}, protocol: {type: string, default: TCP}}
          map: {type: object, minProperties: 1, maxProperties: 1, additionalProperties: {type: integer, default: 1}}
          sets:
            type: object
            x-kubernetes-map-type: atomic
            additionalProperties: {type: array, items: {type: string, nullable: true}}
          anything: {type: object, additionalProperties: true}
          nothing: {type: object, additionalProperties: false}
          free:
            type: object
            x-kubernetes-preserve-unknown-fields: true
            properties: {known: {type: object, properties: {a: {type: string}}}}
          untyped: {x-kubernetes-preserve-unknown-fields: true}
          defaulted:
            type: object
            default: {}
            properties:
              size: {type: integer, default: 3}
              maybe: {type: string, nullable: true, default: a}
              items: {type: array, items: {type: string, default: b}}
          inner:
            type: object
            x-kubernetes-embedded-resource: true
            properties: {spec: {type: string}}
---
apiVersion: example.com/v1
kind: Collection
metadata: {name: vary}
list: [a, b]
set: [1, 2]
keyed: [{name: a}, {name: a, protocol: UDP}]
map: {a: 2}
sets: {a: [b]}
anything: {a: 1}
nothing: {}
free: {known: {a: b}, other: {a: 1}}
untyped: [1]
defaulted: {size: 0, maybe: c, items: [c]}
inner: {apiVersion: v1, kind: Pod, metadata: {name: a, namespace: b, labels: {c: d}}, spec: e}
---
# Alternatives.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: choices.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {plural: choices, kind: Choice}
  versions:
  - name: v1
    served: true
    storage: true
    schema:
      openAPIV3Schema:
        type: object
        anyOf: [{required: [any]}, {required: [one]}]
        properties:
          any:
            type: object
            properties: {a: {type: integer}, b: {type: string}}
            anyOf: [{required: [a]}, {required: [b], properties: {b: {minLength: 2}}}]
          one:
            type: object
            properties: {a: {type: integer}, b: {type: integer}}
            oneOf: [{required: [a]}, {required: [b]}]
          all: {type: integer, allOf: [{minimum: 1}, {maximum: 5}]}
          not: {type: string, not: {enum: [other]}}
          each: {type: array, items: {type: integer}, allOf: [{items: {minimum: 1}}]}
          metadata: {type: object, properties: {name: {type: string, maxLength: 6}}}
---
apiVersion: example.com/v1
kind: Choice
metadata: {name: vary}
any: {b: ab}
one: {a: 1}
all: 5
not: a
each: [1]
---
{apiVersion: example.com/v1, kind: Choice, metadata: {name: both}, one: {a: 1, b: 2}}
---
{apiVersion: example.com/v1, kind: Choice, metadata: {name: neither}}
---
# Subresources and columns.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: parts.example.com}
spec:
  group: example.com
  scope: Cluster
  names: {plural: parts, kind: Part}
  versions:
  - name: v1
    served: true
    storage: true
    deprecated: true
    subresources:
      status: {}
      scale: {specReplicasPath: .spec.count, statusReplicasPath: .status.count, labelSelectorPath: .status.selector}
    selectableFields: [{jsonPath: .spec.colour}]
    additionalPrinterColumns:
    - {name: c0, type: integer, jsonPath: '.spec.count'}
    - {name: c1, type: number, jsonPath: '.spec.count'}
    - {name: c2, type: string, jsonPath: '.spec.count'}
    - {name: c3, type: boolean, jsonPath: '.spec.count'}
    - {name: c4, type: integer, jsonPath: '.free.half'}
    - {name: c5, type: string, jsonPath: '.free.half'}
    - {name: c6, type: string, jsonPath: '.free.list'}
    - {name: c7, type: string, jsonPath: '.free.none'}
    - {name: c8, type: boolean, jsonPath: '.free.flag'}
    - {name: c9, type: date, jsonPath: '.spec.colour'}
    - {name: c10, type: string, jsonPath: '.absent'}
    - {name: c11, type: string, jsonPath: '.free.list[0].k'}
    - {name: c12, type: string, jsonPath: '.free.list[-1].k'}
    - {name: c13, type: string, jsonPath: '.free.list[5].k'}
    - {name: c14, type: string, jsonPath: '.free.list[*].k'}
    - {name: c15, type: string, jsonPath: '.free.list[1:].k'}
    - {name: c16, type: string, jsonPath: '.free.list[1,0].k'}
    - {name: c17, type: string, jsonPath: '.free.list[?(@.k=="b")].n'}
    - {name: c18, type: string, jsonPath: ".free.list[?(@.k != 'a')].k"}
    - {name: c19, type: string, jsonPath: '.free.list[?(@.n>1)].k'}
    - {name: c20, type: string, jsonPath: '.free.list[?(@.n>1.5)].k'}
    - {name: c21, type: string, jsonPath: '.free.list[?(@.set==true)].k'}
    - {name: c22, type: string, jsonPath: '.free.list[?(@.set)].k'}
    - {name: c23, type: string, jsonPath: '..k'}
    - {name: c24, type: string, jsonPath: '.free.map.*'}
    - {name: c25, type: string, jsonPath: '.free.map.a\.b/c'}
    - {name: c26, type: string, jsonPath: ".free.map['a\\.b/c']"}
    - {name: c27, type: string, jsonPath: ".free.map['a.b/c']"}
    - {name: c28, type: string, jsonPath: '.free.half[0]'}
    - {name: c30, type: string, jsonPath: '.free.list['}
    - {name: c31, type: string, jsonPath: '.spec.colour'}
    schema:
      openAPIV3Schema:
        type: object
        properties:
          spec:
            type: object
            properties: {count: {type: integer}, colour: {type: string, maxLength: 3}}
          status:
            type: object
            properties: {count: {type: number, maximum: 5}, selector: {x-kubernetes-preserve-unknown-fields: true}}
          free: {x-kubernetes-preserve-unknown-fields: true}
---
apiVersion: example.com/v1
kind: Part
metadata: {name: vary}
spec: {count: 1, colour: red}
status: {count: 1, selector: a=b}
---
apiVersion: example.com/v1
kind: Part
metadata: {name: shown}
spec: {count: 2, colour: red}
free: {half: 1.5, none: null, flag: true, map: {a.b/c: d}, list: [{k: a, "n": 1}, {k: b, "n": 2, set: true}]}
---
# Ratcheting.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: ratchets.example.com}
spec:
  group: example.com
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
          text: {type: string}
          other: {type: string}
          list: {type: array, items: {type: string}}
          set: {type: array, items: {type: string}}
          keyed:
            type: array
            x-kubernetes-list-type: map
            x-kubernetes-list-map-keys: [name]
            items: {type: object, required: [name], properties: {name: {type: string}, text: {type: string}}}
          record: {type: object, properties: {a: {type: string}, b: {type: string}}}
          nested:
            type: object
            properties: {a: {type: string}, b: {type: string}}
---
apiVersion: example.com/v1
kind: Ratchet
metadata: {name: old}
text: long
other: a
list: [long, a]
set: [a, a]
keyed: [{name: a, text: long}, {name: b, text: b}]
record: {a: a}
nested: {a: long, b: b}
---
# The schema grows stricter, and what an update leaves alone is tolerated.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: ratchets.example.com}
spec:
  group: example.com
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
          text: {type: string, maxLength: 1}
          other: {type: string}
          list: {type: array, items: {type: string, maxLength: 1}}
          set: {type: array, items: {type: string}, x-kubernetes-list-type: set}
          keyed:
            type: array
            x-kubernetes-list-type: map
            x-kubernetes-list-map-keys: [name]
            items: {type: object, required: [name], properties: {name: {type: string}, text: {type: string, maxLength: 1}}}
          record: {type: object, properties: {a: {type: string}, b: {type: string}}, required: [b]}
          nested:
            type: object
            properties: {a: {type: string}, b: {type: string}}
            allOf: [{properties: {a: {maxLength: 1}}}]
---
apiVersion: example.com/v1
kind: Ratchet
metadata: {name: old}
text: long
other: b
list: [long, a]
set: [b, b]
keyed: [{name: c}, {name: a, text: long}]
record: {a: a}
nested: {a: long, b: c}
---
apiVersion: example.com/v1
kind: Ratchet
metadata: {name: old}
text: longer
list: [long]
keyed: [{name: d, text: long}]
record: {a: b}
nested: {a: longer}
---
apiVersion: example.com/v1
kind: Ratchet
metadata: {name: new}
text: long
other: a
list: [long, a]
set: [a, a]
keyed: [{name: a, text: long}, {name: b, text: b}]
record: {a: a}
nested: {a: long, b: b}
---
# Names and conditions.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: rivals.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {plural: rivals, kind: Rival, shortNames: [scalar, formats], listKind: Choice}
  versions:
  - {name: v1, served: false, storage: true, schema: {openAPIV3Schema: {type: object}}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: rivals.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {plural: rivals, kind: Rival, shortNames: [r], categories: [all]}
  versions:
  - {name: v1, served: false, storage: true, schema: {openAPIV3Schema: {type: object}}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: rivals.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {plural: rivals, kind: Rival, shortNames: [r], singular: part}
  versions:
  - {name: v1, served: false, storage: true, schema: {openAPIV3Schema: {type: object}}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: missings.a.k8s.io}
spec:
  group: a.k8s.io
  scope: Namespaced
  names: {plural: missings, kind: Missing}
  versions:
  - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: invalids.a.k8s.io, annotations: {api-approved.kubernetes.io: "yes please"}}
spec:
  group: a.k8s.io
  scope: Namespaced
  names: {plural: invalids, kind: Invalid}
  versions:
  - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: waiveds.a.k8s.io, annotations: {api-approved.kubernetes.io: "unapproved, for now"}}
spec:
  group: a.k8s.io
  scope: Namespaced
  names: {plural: waiveds, kind: Waived}
  versions:
  - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: approveds.a.k8s.io, annotations: {api-approved.kubernetes.io: "https://example.com/1"}}
spec:
  group: a.k8s.io
  scope: Namespaced
  names: {plural: approveds, kind: Approved}
  versions:
  - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: bundles.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {plural: bundles, kind: Bundle}
  versions:
  - {name: v1, served: false, storage: true, schema: {openAPIV3Schema: {type: object}}}
  conversion:
    strategy: Webhook
    webhook: {conversionReviewVersions: [v1], clientConfig: {service: {namespace: a, name: b}, caBundle: YQ==}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: bundles.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {plural: bundles, kind: Bundle}
  versions:
  - {name: v1, served: false, storage: true, schema: {openAPIV3Schema: {type: object}}}
  conversion:
    strategy: Webhook
    webhook: {conversionReviewVersions: [v1], clientConfig: {service: {namespace: a, name: b}}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: bundles.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {plural: bundles, kind: Bundle}
  versions:
  - {name: v1, served: false, storage: true, schema: {openAPIV3Schema: {type: object}}}
  conversion:
    strategy: Webhook
    webhook: {conversionReviewVersions: [v1], clientConfig: {service: {namespace: a, name: b}, caBundle: YQ==}}
---
# Unsound definitions.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: unsupporteds.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {plural: unsupporteds, kind: Unsupported}
  versions:
  - name: v1
    served: true
    storage: true
    schema:
      openAPIV3Schema:
        type: object
        nullable: true
        properties:
          id: {type: string, id: a}
          ref: {type: string, $ref: a}
          definitions: {type: object, definitions: {a: {type: string}}}
          patterns: {type: object, patternProperties: {a: {type: string}}}
          dependencies: {type: object, dependencies: {a: [b]}}
          tuple: {type: array, items: [{type: odd}], additionalItems: true}
          unique: {type: array, items: {type: string}, uniqueItems: true}
          "null": {type: "null"}
          preserves: {type: object, x-kubernetes-preserve-unknown-fields: false}
          both: {type: object, properties: {a: {type: string}}, additionalProperties: false}
          untyped: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: dialects.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {plural: dialects, kind: Dialect}
  versions:
  - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, $schema: a}}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: roots.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {plural: roots, kind: Root}
  versions:
  - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: array, additionalProperties: true}}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: roots.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {plural: roots, kind: Root}
  versions:
  - name: v1
    served: true
    storage: true
    subresources: {status: {}}
    schema:
      openAPIV3Schema:
        {type: object, minProperties: 1}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: roots.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {plural: roots, kind: Root}
  versions:
  - name: v1
    served: true
    storage: true
    subresources: {status: {}}
    schema:
      openAPIV3Schema:
        {type: string}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: roots.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {plural: roots, kind: Root}
  versions:
  - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {x-kubernetes-embedded-resource: true}}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: shapelesss.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {plural: shapelesss, kind: Shapeless}
  versions:
  - name: v1
    served: true
    storage: true
    schema:
      openAPIV3Schema:
        type: object
        allOf: [{properties: {absent: {}, pattern: {items: {}}}}]
        properties:
          untyped: {}
          itemless: {type: array}
          items: {type: array, items: {}}
          values: {type: object, additionalProperties: {}}
          pattern: {type: string, pattern: '(?=a)'}
          mixed: {x-kubernetes-int-or-string: true, x-kubernetes-preserve-unknown-fields: true, x-kubernetes-embedded-resource: true}
          bare: {type: object, x-kubernetes-embedded-resource: true, additionalProperties: true}
          inner:
            type: object
            x-kubernetes-embedded-resource: true
            properties:
              kind: {type: integer}
              metadata: {type: string, x-kubernetes-embedded-resource: true}
          nested:
            type: object
            anyOf: [{type: object, title: a, description: b, default: {}, nullable: true, additionalProperties: true}]
            oneOf: [{properties: {metadata: {}, undeclared: {pattern: (}}}, {additionalProperties: false}]
            allOf: [{x-kubernetes-int-or-string: true, x-kubernetes-preserve-unknown-fields: true, x-kubernetes-map-type: atomic}]
            not: {items: {type: string}, x-kubernetes-validations: [{rule: "true"}]}
          apiVersion: {type: object, default: {}}
          metadata: {type: object, description: a, properties: {name: {type: string, default: a}}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: listeds.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {plural: listeds, kind: Listed}
  versions:
  - name: v1
    served: true
    storage: true
    schema:
      openAPIV3Schema:
        type: object
        properties:
          text: {type: string, x-kubernetes-list-type: odd, x-kubernetes-map-type: odd}
          stray: {type: array, items: {type: string}, x-kubernetes-list-map-keys: [a]}
          keyless: {type: array, items: {type: string, nullable: true}, x-kubernetes-list-type: map}
          objects: {type: array, items: {type: object}, x-kubernetes-list-type: set, x-kubernetes-list-map-keys: [a]}
          sets: {type: array, x-kubernetes-list-type: set, items: {type: array, items: {type: string}, x-kubernetes-list-type: set}}
          keys:
            type: array
            x-kubernetes-list-type: map
            x-kubernetes-list-map-keys: [a, b, b, c]
            items: {type: object, required: [b], properties: {a: {type: object}, b: {type: string, nullable: true}}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: defaults.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {plural: defaults, kind: Default}
  versions:
  - name: v1
    served: true
    storage: true
    schema:
      openAPIV3Schema:
        type: object
        properties:
          type: {type: integer, default: big}
          range: {type: object, properties: {a: {type: integer, maximum: 1}}, default: {a: 2}}
          required: {type: object, required: [a], properties: {a: {type: integer, default: 1}}, default: {}}
          unknown: {type: object, default: {a: 1}}
          item: {type: array, items: {type: string, enum: [a], default: b}}
          items: {type: array, items: {type: string}, default: [1]}
          value: {type: object, additionalProperties: {type: string, default: 1}}
          choice: {type: integer, not: {minimum: 1}, default: 1}
          kindless: {type: object, x-kubernetes-embedded-resource: true, x-kubernetes-preserve-unknown-fields: true, default: {}}
          malformed:
            type: object
            x-kubernetes-embedded-resource: true
            x-kubernetes-preserve-unknown-fields: true
            default: {apiVersion: v1, kind: Pod, metadata: {name: 1}}
          inner:
            type: object
            x-kubernetes-embedded-resource: true
            default: {apiVersion: v1, kind: Pod, metadata: {stray: 1}}
            properties:
              kind: {type: string, default: not a kind}
              metadata:
                type: object
                default: {stray: 1}
                properties:
                  name: {type: string, default: a/b}
                  labels: {type: object, additionalProperties: {type: string, default: a}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: selections.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {plural: selections, kind: Selection}
  versions:
  - name: v1
    served: true
    storage: true
    selectableFields: [{jsonPath: .a}, {jsonPath: b.c}, {jsonPath: .c}, {jsonPath: .metadata.name}, {jsonPath: "['a']"},
      {jsonPath: .b.c}, {jsonPath: .b.c}, {jsonPath: .b.d}, {jsonPath: .b.e}, {jsonPath: .b.f}, {jsonPath: .b.g},
      {jsonPath: .b.h}, {jsonPath: .b.i}]
    schema:
      openAPIV3Schema:
        type: object
        properties:
          a: {type: number}
          b: {type: object, additionalProperties: {type: string}}
          metadata: {type: object, properties: {name: {type: string}}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: splits.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {plural: splits, kind: Split}
  versions:
  - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}
  - {name: v2, served: true, storage: false, schema: {openAPIV3Schema: {}}, selectableFields: [{jsonPath: .a}]}
  - {name: v3, served: true, storage: false, subresources: {scale: {}}, additionalPrinterColumns: [{}]}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: shareds.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {plural: shareds, kind: Shared}
  versions:
  - name: v1
    served: true
    storage: true
    selectableFields: [{jsonPath: .a}]
    schema:
      openAPIV3Schema:
        type: object
        properties:
          a: {type: string}
  - {name: v2, served: true, storage: false, schema: {openAPIV3Schema: {type: object, properties: {a: {type: string}}}}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: aparts.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {plural: aparts, kind: Apart}
  versions:
  - name: v1
    served: true
    storage: true
    selectableFields: [{jsonPath: .a}]
    schema:
      openAPIV3Schema:
        type: object
        properties:
          a: {type: string}
  - {name: v2, served: true, storage: false, schema: {openAPIV3Schema: {type: object}}, selectableFields: [{jsonPath: .a}]}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: preservings.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {plural: preservings, kind: Preserving}
  versions:
  - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, properties: {a: {type: string, default: a}}}}}
  preserveUnknownFields: true
---
# Every field of a definition.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: varys.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {plural: varys, kind: Vary, singular: vary, listKind: Varies, shortNames: [v], categories: [all]}
  versions:
  - name: v1
    served: true
    storage: true
    deprecated: true
    deprecationWarning: Use another.
    subresources:
      status: {}
      scale: {specReplicasPath: .spec.a, statusReplicasPath: .status.a, labelSelectorPath: .status.b}
    additionalPrinterColumns: [{name: A, type: integer, format: int32, priority: 1, jsonPath: .spec.a}]
    selectableFields: [{jsonPath: .spec.colour}]
    schema:
      openAPIV3Schema:
        type: object
        properties:
          spec: {type: object, properties: {colour: {type: string, maxLength: 5, default: red}}}
  - {name: v2, served: false, storage: false, schema: {openAPIV3Schema: {type: object}}}
  conversion:
    strategy: Webhook
    webhook: {conversionReviewVersions: [v1], clientConfig: {service: {namespace: a, name: b, path: /c, port: 1}}}
