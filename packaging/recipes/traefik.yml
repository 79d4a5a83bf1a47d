# Dynamic configuration for Traefik's file provider. List `xdp429@file` among the middlewares of
# each router to be limited.
http:
  middlewares:
    xdp429:
      forwardAuth:
        # `decisions` in xdp429.conf, and then the port that clients dial.
        address: http://127.0.0.1:9430/request/443
        # Traefik gives these to the application, which may copy them to its response.
        authResponseHeadersRegex: "(?i)^(X-)?RateLimit"
