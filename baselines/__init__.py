"""The methods that TCSSA and RDFNet are compared against."""
