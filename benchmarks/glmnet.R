# One glmnet lasso path for path_worker.py. Arguments: folder, rows, columns, threshold, repeats.
suppressMessages(library(glmnet))
arguments <- commandArgs(trailingOnly = TRUE)
file <- function(name) file.path(arguments[1], name)
n <- as.integer(arguments[2])
p <- as.integer(arguments[3])
X <- matrix(readBin(file("X.bin"), "double", n * p), n, p)
y <- readBin(file("y.bin"), "double", n)
lambdas <- readBin(file("lambdas.bin"), "double", 100)

times <- c()
for (i in seq_len(as.integer(arguments[5]))) {
  start <- Sys.time()
  fit <- glmnet(X, y, lambda = lambdas, standardize = FALSE, thresh = as.numeric(arguments[4]),
                maxit = 1e7, type.gaussian = if (n > p) "covariance" else "naive")
  times <- c(times, as.numeric(Sys.time() - start, units = "secs"))
}
writeBin(as.vector(as.matrix(coef(fit))), file("coef.bin"))
cat(as.character(packageVersion("glmnet")), times)
