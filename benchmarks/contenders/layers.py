"""A job's layers in netling or in Keras, which have the same names."""


def layers_for(job, library, activation):
    layers = [library.Input(job.input_shape)]
    for filters, size, padding in job.convolutions:
        kind = "same" if padding else "valid"
        layers += [library.Conv2D(filters, size, padding=kind, activation=activation)]
        layers += [library.MaxPool2D()]
    if job.convolutions:
        layers.append(library.Flatten())
    if job.recurrent:
        layers.append(getattr(library, job.recurrent.upper())(job.widths[0]))
    for width in job.widths[1:-1]:
        if job.batch_norm:
            layers += [library.Dense(width), library.BatchNormalization()]
            layers += [library.Activation(activation)]
        else:
            layers.append(library.Dense(width, activation))
        if job.dropout:
            layers.append(library.Dropout(job.dropout))
    return [*layers, library.Dense(job.widths[-1])]
