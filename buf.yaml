version: v2
modules:
  - path: proto
    excludes:
      - proto/gpuferry/wire # gRPC's own health service
lint:
  use:
    - STANDARD
    - COMMENTS
  except:
    - SERVICE_SUFFIX # the service is gpuferry.v1.GpuFerry
breaking:
  use:
    - FILE
